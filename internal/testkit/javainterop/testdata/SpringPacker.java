import java.net.URI;
import java.util.List;
import org.springframework.amqp.core.MessagePostProcessor;
import org.springframework.amqp.rabbit.batch.SimpleBatchingStrategy;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.core.BatchingRabbitTemplate;
import org.springframework.amqp.support.converter.SimpleMessageConverter;
import org.springframework.amqp.support.postprocessor.DeflaterPostProcessor;
import org.springframework.amqp.support.postprocessor.GZipPostProcessor;
import org.springframework.amqp.support.postprocessor.ZipPostProcessor;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;

/** Given a URL and a topic, sends the orders 0 to 11 twice: in batches of 3 and then singly, with each of Spring's compressors. */
public final class SpringPacker {
    public static void main(String[] args) {
        var factory = new CachingConnectionFactory(URI.create(args[0]));
        // The client reads a trailing slash as the virtual host with an empty name.
        if (factory.getVirtualHost().isEmpty()) {
            factory.setVirtualHost("/");
        }
        var scheduler = new ThreadPoolTaskScheduler();
        scheduler.initialize();
        var converter = new SimpleMessageConverter();
        converter.setCreateMessageIds(true);
        List<MessagePostProcessor> compressors = List.of(m -> m, new GZipPostProcessor(), new DeflaterPostProcessor(), new ZipPostProcessor());
        for (int batchSize : new int[] {3, 1}) {
            int order = 0;
            for (MessagePostProcessor compressor : compressors) {
                var template = new BatchingRabbitTemplate(factory, new SimpleBatchingStrategy(batchSize, 1 << 20, 600_000), scheduler);
                template.setChannelTransacted(true); // so that the broker has each batch before the process ends
                template.setMessageConverter(converter);
                template.setBeforePublishPostProcessors(compressor);
                for (int i = 0; i < 3; i++) {
                    template.convertAndSend(args[1], "PAID", "{\"bizId\":\"" + order++ + "\"}");
                }
            }
        }
        System.exit(0);
    }
}
