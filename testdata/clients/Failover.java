import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Address;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.ShutdownSignalException;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/**
 * Writes and reads a stream across the death of a cluster's leader, with the RabbitMQ Java client.
 * The library reconnects and consumes again by itself. AMQP_NODES lists the nodes as HOST:PORT,HOST:PORT.
 */
public class Failover {
    static final String STREAM = "failover-java";
    static final int MESSAGES = 400;

    public static void main(String[] arguments) throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setNetworkRecoveryInterval(200);
        try (Connection connection = factory.newConnection(Address.parseAddresses(System.getenv("AMQP_NODES")))) {
            Channel writer = connection.createChannel();
            writer.queueDeclare(STREAM, true, false, false, Map.of("x-queue-type", "stream"));
            writer.confirmSelect();
            BlockingQueue<String> bodies = read(connection.createChannel());
            for (int number = 0; number < MESSAGES; number++) {
                if (number == MESSAGES / 2) {
                    System.out.println("ready for the leader to be killed");
                }
                publish(writer, number);
                Thread.sleep(5);
            }
            for (int number = 0; number < MESSAGES; number++) {
                String body = bodies.poll(60, TimeUnit.SECONDS);
                if (!Integer.toString(number).equals(body)) {
                    throw new AssertionError("read " + body + ", not " + number);
                }
            }
        }
        System.out.println("ok");
    }

    /** The cursor resumes a recovered consumer. Its last acks may be lost, so a repeat is told by its offset. */
    static BlockingQueue<String> read(Channel channel) throws IOException {
        BlockingQueue<String> bodies = new LinkedBlockingQueue<>();
        long[] newest = {-1};
        channel.basicQos(100);
        channel.basicConsume(STREAM, false, Map.of("x-stream-cursor", "reader", "x-stream-offset", "first"), (tag, delivery) -> {
            long offset = (Long) delivery.getProperties().getHeaders().get("x-stream-offset");
            if (offset > newest[0]) {
                newest[0] = offset;
                bodies.add(new String(delivery.getBody(), StandardCharsets.UTF_8));
            }
            try {
                channel.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
            } catch (IOException | ShutdownSignalException lost) {
                // The next leader delivers it again.
            }
        }, tag -> {});
        return bodies;
    }

    /** Sends until it is confirmed. The sequence makes the server drop a copy that it already has. */
    static void publish(Channel channel, int number) throws InterruptedException {
        AMQP.BasicProperties properties = new AMQP.BasicProperties.Builder()
            .headers(Map.of("x-stream-producer", "writer", "x-stream-sequence", number))
            .build();
        while (true) {
            try {
                long tag = channel.getNextPublishSeqNo();
                channel.basicPublish("", STREAM, properties, Integer.toString(number).getBytes(StandardCharsets.UTF_8));
                // While a channel is being recovered, it is briefly not in confirm mode, and its tags are 0.
                if (tag > 0 && channel.waitForConfirms(10_000) && channel.getNextPublishSeqNo() == tag + 1) {
                    return;
                }
            } catch (IOException | ShutdownSignalException | IllegalStateException | TimeoutException lost) {
                // The library is reconnecting.
            }
            Thread.sleep(100);
        }
    }
}
