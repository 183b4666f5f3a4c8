import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URI;
import java.util.HashMap;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

final class RocketPeer implements Peer {
    /** A client with no name server asks a public host for one, so each gets it before it exists. */
    private static String nameServer(URI broker) {
        if (!List.of("127.0.0.1", "localhost").contains(String.valueOf(broker.getHost())) || broker.getPort() < 0) {
            throw new IllegalArgumentException("the name server must be one loopback host and its port");
        }
        String address = broker.getHost() + ":" + broker.getPort();
        System.setProperty("rocketmq.namesrv.addr", address);
        return address;
    }

    @Override
    public List<Note> send(URI broker, String topic, List<Note> notes) throws Exception {
        String address = nameServer(broker);
        var producer = new DefaultMQProducer(topic + "_producer");
        producer.setNamesrvAddr(address);
        producer.setMqClientApiTimeout((int) PATIENCE.toMillis());
        producer.setSendMsgTimeout((int) PATIENCE.toMillis());
        producer.start();
        try {
            for (Note note : notes) {
                var message = new Message(topic, note.body().getBytes(UTF_8));
                note.headers().forEach((name, value) -> message.putUserProperty(name, value.toString()));
                var result = producer.send(message);
                if (result.getSendStatus() != SendStatus.SEND_OK) {
                    throw new IllegalStateException(result.toString());
                }
            }
            return notes;
        } finally {
            producer.shutdown();
        }
    }

    @Override
    public void receive(URI broker, String topic, String group, Inbox inbox) throws Exception {
        String address = nameServer(broker);
        var consumer = new DefaultLitePullConsumer(group);
        consumer.setNamesrvAddr(address);
        consumer.setMqClientApiTimeout((int) PATIENCE.toMillis());
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.start();
        try {
            consumer.assign(consumer.fetchMessageQueues(topic));
            while (inbox.wantsMore()) {
                for (var message : consumer.poll(200)) {
                    var headers = new HashMap<String, Object>(message.getProperties());
                    inbox.add(new Note(message.getKeys(), headers, new String(message.getBody(), UTF_8), null, message.getQueueId()));
                }
            }
        } finally {
            consumer.shutdown();
        }
    }
}
