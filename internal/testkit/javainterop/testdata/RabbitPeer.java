import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import java.net.URI;
import java.util.HashMap;
import java.util.List;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

final class RabbitPeer implements Peer {
    private static Connection connect(URI broker) throws Exception {
        var factory = new ConnectionFactory();
        factory.setUri(broker);
        // This client reads a trailing slash as the virtual host with an empty name.
        if (factory.getVirtualHost().isEmpty()) {
            factory.setVirtualHost("/");
        }
        return factory.newConnection();
    }

    @Override
    public List<Note> send(URI broker, String topic, List<Note> notes) throws Exception {
        try (var connection = connect(broker)) {
            var channel = connection.createChannel();
            channel.confirmSelect();
            for (Note note : notes) {
                var properties = new AMQP.BasicProperties.Builder().deliveryMode(2).headers(note.headers()).build();
                channel.basicPublish(topic, "", properties, note.body().getBytes(UTF_8));
            }
            channel.waitForConfirmsOrDie(PATIENCE.toMillis());
            return notes;
        }
    }

    @Override
    public void receive(URI broker, String topic, String group, Inbox inbox) throws Exception {
        try (var connection = connect(broker)) {
            var deliveries = new LinkedBlockingQueue<Delivery>();
            connection.createChannel().basicConsume(topic + ":" + group, true, (tag, delivery) -> deliveries.add(delivery), tag -> {});
            while (inbox.wantsMore()) {
                var delivery = deliveries.poll(200, TimeUnit.MILLISECONDS);
                if (delivery != null) {
                    var headers = new HashMap<>(delivery.getProperties().getHeaders());
                    headers.replaceAll((name, value) -> value.toString());
                    inbox.add(new Note(null, headers, new String(delivery.getBody(), UTF_8), null, null));
                }
            }
        }
    }
}
