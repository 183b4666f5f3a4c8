import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URI;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.kafka.support.JsonKafkaHeaderMapper;
import org.springframework.messaging.MessageHeaders;

final class KafkaPeer implements Peer {
    @Override
    public List<Note> send(URI broker, String topic, List<Note> notes) throws Exception {
        Map<String, Object> config = Map.of("bootstrap.servers", broker.getAuthority());
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            var records = new ArrayList<ProducerRecord<String, String>>();
            var confirms = new ArrayList<Future<RecordMetadata>>();
            for (Note note : notes) {
                var record = new ProducerRecord<>(topic, note.key(), note.body());
                writeHeaders(note, record.headers());
                records.add(record);
                confirms.add(producer.send(record));
            }
            var written = new ArrayList<Note>();
            for (int i = 0; i < records.size(); i++) {
                var record = records.get(i);
                var headers = new HashMap<String, Object>();
                record.headers().forEach(header -> headers.put(header.key(), new String(header.value(), UTF_8)));
                written.add(new Note(record.key(), headers, record.value(), null, confirms.get(i).get().partition()));
            }
            return written;
        }
    }

    private static void writeHeaders(Note note, Headers target) {
        if (note.spring() == null) {
            note.headers().forEach((name, value) -> target.add(name, value.toString().getBytes(UTF_8)));
            return;
        }
        var mapper = new JsonKafkaHeaderMapper();
        var headers = new HashMap<>(note.headers());
        switch (note.spring()) {
            case "default" -> {}
            case "encodeStrings" -> mapper.setEncodeStrings(true);
            case "uuid" -> headers.put("bizId", UUID.fromString((String) headers.get("bizId")));
            default -> throw new IllegalArgumentException("no Spring mode " + note.spring());
        }
        mapper.fromHeaders(new MessageHeaders(headers), target);
    }

    @Override
    public void receive(URI broker, String topic, String group, Inbox inbox) throws Exception {
        Map<String, Object> config = Map.of("bootstrap.servers", broker.getAuthority(), "auto.offset.reset", "earliest");
        var mapper = new JsonKafkaHeaderMapper();
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            consumer.assign(consumer.partitionsFor(topic).stream().map(p -> new TopicPartition(topic, p.partition())).toList());
            while (inbox.wantsMore()) {
                for (var record : consumer.poll(Duration.ofMillis(200))) {
                    var headers = new HashMap<String, Object>();
                    mapper.toHeaders(record.headers(), headers);
                    // Spring hands over a header of no announced type as its bytes.
                    headers.replaceAll((name, value) -> new String((byte[]) value, UTF_8));
                    inbox.add(new Note(record.key(), headers, record.value(), null, record.partition()));
                }
            }
        }
    }
}
