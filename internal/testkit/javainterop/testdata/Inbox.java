import java.time.Instant;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeoutException;

/** Collects the first arrival of each body, since a relay may publish a message twice. */
final class Inbox {
    private final Map<String, Peer.Note> notes = new LinkedHashMap<>();
    private final Instant deadline = Instant.now().plus(Peer.PATIENCE);
    private final int count;

    Inbox(int count) {
        this.count = count;
    }

    void add(Peer.Note note) {
        notes.putIfAbsent(note.body(), note);
    }

    boolean wantsMore() throws TimeoutException {
        if (notes.size() < count && Instant.now().isAfter(deadline)) {
            throw new TimeoutException("got " + notes.size() + " of " + count + " messages");
        }
        return notes.size() < count;
    }

    List<Peer.Note> notes() {
        return List.copyOf(notes.values());
    }
}
