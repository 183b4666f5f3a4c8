import java.net.URI;
import java.time.Duration;
import java.util.List;
import java.util.Map;

/** A service on one broker's official client. Each call connects and disconnects. */
interface Peer {
    Duration PATIENCE = Duration.ofMinutes(2);

    /** A message on its way in or out. The key is the broker's own field for one, if it has any. */
    record Note(String key, Map<String, Object> headers, String body, String spring, Integer partition) {
        public Note {
            headers = headers == null ? Map.of() : headers;
        }
    }

    /** Returns the notes as they were written, once the broker has confirmed them. */
    List<Note> send(URI broker, String topic, List<Note> notes) throws Exception;

    /** Reads a topic from its start until the inbox is full. */
    void receive(URI broker, String topic, String group, Inbox inbox) throws Exception;
}
