import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.Serializable;
import java.net.URI;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.support.converter.AbstractMessageConverter;
import org.springframework.amqp.support.converter.JacksonJsonMessageConverter;
import org.springframework.amqp.support.converter.SimpleMessageConverter;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.support.KafkaHeaders;
import org.springframework.kafka.support.serializer.JacksonJsonSerializer;
import org.springframework.messaging.support.MessageBuilder;

/** Sends through KafkaTemplate and RabbitTemplate. A note's body is an id, and its mode says how that travels. */
final class SpringPeer {
    static final String PREFIX = "template:";

    public record Paid(String bizId) implements Serializable {}

    public record Refunded(String bizId) {}

    public record Envelope(Paid data) {}

    static List<Peer.Note> send(URI broker, String topic, List<Peer.Note> notes) throws Exception {
        if (broker.getScheme().equals("kafka")) {
            toKafka(broker, topic, notes);
        } else {
            toRabbit(broker, topic, notes);
        }
        return notes;
    }

    private static String mode(Peer.Note note) {
        return note.spring().substring(PREFIX.length());
    }

    private static Object payload(Peer.Note note) {
        String id = note.body();
        return switch (mode(note)) {
            case "paid", "serialized" -> new Paid(id);
            case "refunded" -> new Refunded(id);
            case "envelope" -> new Envelope(new Paid(id));
            case "text", "utf16" -> "{\"bizId\":\"" + id + "\"}";
            default -> Map.of("order", id);
        };
    }

    private static void toKafka(URI broker, String topic, List<Peer.Note> notes) throws Exception {
        Map<String, Object> config = Map.of("bootstrap.servers", broker.getAuthority());
        var factory = new DefaultKafkaProducerFactory<String, Object>(config, new StringSerializer(), new JacksonJsonSerializer<>());
        try {
            var template = new KafkaTemplate<>(factory);
            for (Peer.Note note : notes) {
                var record = new ProducerRecord<String, Object>(topic, "one partition", payload(note));
                switch (mode(note)) {
                    case "binaryLong" -> record.headers().add("bizId", ByteBuffer.allocate(8).putLong(Long.parseLong(note.body())).array());
                    // As after copying the headers of the message that caused this one.
                    case "twoHeaders" -> record.headers().add("bizId", "upstream".getBytes(UTF_8)).add("bizId", note.body().getBytes(UTF_8));
                    default -> {}
                }
                if (note.headers().isEmpty()) {
                    template.send(record).get();
                } else {
                    template.send(MessageBuilder.withPayload(record.value()).copyHeaders(note.headers())
                        .setHeader(KafkaHeaders.TOPIC, topic).setHeader(KafkaHeaders.KEY, record.key()).build()).get();
                }
            }
        } finally {
            factory.destroy();
        }
    }

    private static void toRabbit(URI broker, String topic, List<Peer.Note> notes) {
        var factory = new CachingConnectionFactory(broker);
        // The client reads a trailing slash as the virtual host with an empty name.
        if (factory.getVirtualHost().isEmpty()) {
            factory.setVirtualHost("/");
        }
        factory.setPublisherConfirmType(CachingConnectionFactory.ConfirmType.SIMPLE);
        try {
            for (Peer.Note note : notes) {
                var template = new RabbitTemplate(factory);
                template.setMessageConverter(converter(mode(note)));
                template.invoke(operations -> {
                    operations.convertAndSend(topic, "", payload(note), message -> {
                        note.headers().forEach(message.getMessageProperties()::setHeader);
                        return message;
                    });
                    operations.waitForConfirmsOrDie(Peer.PATIENCE.toMillis());
                    return null;
                });
            }
        } finally {
            factory.destroy();
        }
    }

    private static AbstractMessageConverter converter(String mode) {
        var simple = new SimpleMessageConverter();
        simple.setDefaultCharset("UTF-16");
        AbstractMessageConverter converter = List.of("serialized", "utf16").contains(mode) ? simple : new JacksonJsonMessageConverter();
        converter.setCreateMessageIds(true);
        return converter;
    }
}
