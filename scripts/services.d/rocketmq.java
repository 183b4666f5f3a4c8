import java.io.IOException;
import java.lang.reflect.Field;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.broker.BrokerStartup;
import org.apache.rocketmq.broker.controller.ReplicasManager;
import org.apache.rocketmq.namesrv.NamesrvStartup;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.config.BrokerRole;
import org.apache.rocketmq.store.ha.DefaultHAService;
import org.apache.rocketmq.store.ha.autoswitch.AutoSwitchHAService;

/** Starts Apache's name server, its controller if it has one, and a broker in one JVM, which is lighter than three. */
class Launcher {
    public static void main(String[] configFiles) throws Exception {
        var names = NamesrvStartup.main0(new String[] {"-c", configFiles[0]});
        NamesrvStartup.controllerManagerMain();
        var broker = BrokerStartup.createBrokerController(new String[] {"-c", configFiles[1]});
        keepReplicationOnLoopback(broker);
        BrokerStartup.start(broker);
        // A second master is configured with another instance's name server.
        boolean ours = broker.getBrokerConfig().getNamesrvAddr().endsWith(":" + names.getNettyServerConfig().getListenPort());
        // The broker reports its boot before the name server is sure to know of it.
        while (ours && names.getRouteInfoManager().getAllClusterInfo().getBrokerAddrTable().isEmpty()) {
            Thread.sleep(50);
        }
        System.out.println("The broker is ready");
        if (broker.getMessageStore().getHaService() instanceof AutoSwitchHAService replication) {
            reportRole(broker, replication);
        }
    }

    /** The replication port ignores bindAddress, and would serve the commit log on every interface. */
    static void keepReplicationOnLoopback(BrokerController broker) {
        var address = new InetSocketAddress(broker.getNettyServerConfig().getBindAddress(), broker.getMessageStoreConfig().getHaListenPort());
        DefaultHAService service;
        if (broker.getBrokerConfig().isEnableControllerMode()) {
            service = new AutoSwitchHAService() {
                @Override
                public void init(DefaultMessageStore store) throws IOException {
                    super.init(store);
                    set(AcceptSocketService.class, acceptSocketService, "socketAddressListen", address);
                }
            };
            set(ReplicasManager.class, broker.getReplicasManager(), "haService", service);
        } else {
            service = new DefaultHAService() {
                @Override
                public void init(DefaultMessageStore store) throws IOException {
                    super.init(store);
                    set(AcceptSocketService.class, acceptSocketService, "socketAddressListen", address);
                }
            };
        }
        set(DefaultMessageStore.class, broker.getMessageStore(), "haService", service);
    }

    static void set(Class<?> owner, Object object, String name, Object value) {
        try {
            Field field = owner.getDeclaredField(name);
            field.setAccessible(true);
            field.set(object, value);
        } catch (ReflectiveOperationException e) {
            throw new IllegalStateException("cannot keep the replication port on loopback", e);
        }
    }

    /** Keeps "slave" and its id, or "master" and the ids of the replicas in sync, in a file. Asking mqadmin would cost a JVM each time. */
    static void reportRole(BrokerController broker, AutoSwitchHAService replication) throws Exception {
        while (true) {
            boolean slave = broker.getMessageStoreConfig().getBrokerRole() == BrokerRole.SLAVE;
            String role = slave ? "slave " + broker.getReplicasManager().getBrokerControllerId() : "master " + replication.getLocalSyncStateSet();
            Path draft = Files.writeString(Path.of("role.new"), role + "\n");
            Files.move(draft, Path.of("role"), StandardCopyOption.ATOMIC_MOVE);
            Thread.sleep(250);
        }
    }
}
