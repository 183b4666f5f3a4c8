import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.apache.rocketmq.spring.support.RocketMQMessageConverter;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** Sends through the template of RocketMQ's Spring starter, on a producer that has its name server. */
final class RocketSpring {
    /** A note's mode is "object" for a body that the starter writes as JSON, or "bytes" for headers that are byte arrays. */
    static void send(DefaultMQProducer producer, String topic, List<Peer.Note> notes, boolean asList) {
        var template = new RocketMQTemplate();
        template.setProducer(producer);
        template.setMessageConverter(new RocketMQMessageConverter().getMessageConverter());
        if (asList) {
            RocketPeer.check(template.syncSend(topic, notes.stream().map(RocketSpring::message).toList()));
            return;
        }
        for (Peer.Note note : notes) {
            Object tag = note.headers().get("TAGS");
            RocketPeer.check(template.syncSend(tag == null ? topic : topic + ":" + tag, message(note)));
        }
    }

    private static Message<?> message(Peer.Note note) {
        var message = MessageBuilder.withPayload("object".equals(note.spring()) ? Map.of("bizId", note.body()) : note.body());
        note.headers().forEach((name, value) ->
            message.setHeader(name, "bytes".equals(note.spring()) && value instanceof String text ? text.getBytes(UTF_8) : value));
        return message.build();
    }
}
