import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.URI;
import java.util.List;
import tools.jackson.databind.json.JsonMapper;

/** Answers each line of JSON on its input with one on its output, so that one JVM serves every test. */
public final class Main {
    record Request(URI url, String topic, List<Peer.Note> send, String group, int receive) {}

    record Reply(List<Peer.Note> notes, String error) {}

    public static void main(String[] args) throws Exception {
        var replies = new PrintStream(System.out, true, UTF_8);
        System.setOut(System.err);
        var json = new JsonMapper();
        var requests = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = requests.readLine()) != null; ) {
            Reply reply;
            try {
                reply = new Reply(serve(json.readValue(line, Request.class)), null);
            } catch (Exception | LinkageError e) {
                e.printStackTrace();
                reply = new Reply(null, e.toString());
            }
            replies.println(json.writeValueAsString(reply));
        }
        // A client that failed may have left threads behind.
        System.exit(0);
    }

    private static List<Peer.Note> serve(Request request) throws Exception {
        Peer peer = switch (request.url().getScheme()) {
            case "kafka" -> new KafkaPeer();
            case "amqp" -> new RabbitPeer();
            case "rocketmq" -> new RocketPeer();
            default -> throw new IllegalArgumentException("no client for " + request.url().getScheme());
        };
        if (request.send() != null) {
            if (request.send().stream().anyMatch(note -> String.valueOf(note.spring()).startsWith(SpringPeer.PREFIX))) {
                return SpringPeer.send(request.url(), request.topic(), request.send());
            }
            return peer.send(request.url(), request.topic(), request.send());
        }
        var inbox = new Inbox(request.receive());
        peer.receive(request.url(), request.topic(), request.group(), inbox);
        return inbox.notes();
    }
}
