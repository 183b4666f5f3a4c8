import java.io.IOException;
import java.lang.reflect.Field;
import java.net.InetSocketAddress;
import org.apache.rocketmq.broker.BrokerStartup;
import org.apache.rocketmq.namesrv.NamesrvStartup;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.ha.DefaultHAService;

/** Starts Apache's name server and broker in one JVM, which is lighter than two. */
class Launcher {
    public static void main(String[] configFiles) throws InterruptedException {
        var names = NamesrvStartup.main0(new String[] {"-c", configFiles[0]});
        var broker = BrokerStartup.start(BrokerStartup.createBrokerController(new String[] {"-c", configFiles[1]}));
        // A second master is configured with another instance's name server.
        boolean ours = broker.getBrokerConfig().getNamesrvAddr().endsWith(":" + names.getNettyServerConfig().getListenPort());
        // The broker reports its boot before the name server is sure to know of it.
        while (ours && names.getRouteInfoManager().getAllClusterInfo().getBrokerAddrTable().isEmpty()) {
            Thread.sleep(50);
        }
        System.out.println("The broker is ready");
    }

    /** The replication port ignores bindAddress, and would serve the commit log on every interface. */
    public static class LoopbackHAService extends DefaultHAService {
        @Override
        public void init(DefaultMessageStore store) throws IOException {
            super.init(store);
            try {
                Field address = AcceptSocketService.class.getDeclaredField("socketAddressListen");
                address.setAccessible(true);
                address.set(
                    acceptSocketService,
                    new InetSocketAddress("127.0.0.1", store.getMessageStoreConfig().getHaListenPort()));
            } catch (ReflectiveOperationException e) {
                throw new IOException("cannot keep the replication port on loopback", e);
            }
        }
    }
}
