import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URI;
import java.util.HashMap;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.compression.CompressionType;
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

    /**
     * The URL's query says how to send: "list" is one batch, LZ4, ZSTD or ZLIB compresses, and
     * "spring" or "springList" uses the starter. The header TAGS is the tag.
     */
    @Override
    public List<Note> send(URI broker, String topic, List<Note> notes) throws Exception {
        String address = nameServer(broker);
        var producer = new DefaultMQProducer(topic + "_producer");
        producer.setNamesrvAddr(address);
        producer.setMqClientApiTimeout((int) PATIENCE.toMillis());
        producer.setSendMsgTimeout((int) PATIENCE.toMillis());
        // The client applies its limit before it compresses.
        producer.setMaxMessageSize(32 << 20);
        producer.start();
        try {
            String how = String.valueOf(broker.getQuery());
            if (List.of("LZ4", "ZSTD", "ZLIB").contains(how)) {
                producer.setCompressType(CompressionType.of(how));
            }
            if (how.startsWith("spring")) {
                RocketSpring.send(producer, topic, notes, how.equals("springList"));
            } else if (how.equals("list")) {
                check(producer.send(notes.stream().map(note -> message(topic, note)).toList()));
            } else {
                for (Note note : notes) {
                    check(producer.send(message(topic, note)));
                }
            }
            return notes;
        } finally {
            producer.shutdown();
        }
    }

    private static Message message(String topic, Note note) {
        var message = new Message(topic, note.body().getBytes(UTF_8));
        note.headers().forEach((name, value) -> {
            if (name.equals("TAGS")) {
                message.setTags(value.toString());
            } else {
                message.putUserProperty(name, value.toString());
            }
        });
        return message;
    }

    static void check(SendResult result) {
        if (result.getSendStatus() != SendStatus.SEND_OK) {
            throw new IllegalStateException(result.toString());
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
