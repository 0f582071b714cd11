import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.BuiltinExchangeType;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import com.rabbitmq.client.Recoverable;
import com.rabbitmq.client.RecoveryListener;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/**
 * A chat room with the RabbitMQ Java client: a fanout exchange in front of a stream.
 * With --restart it waits, half-way, for the server to be restarted, and carries on.
 */
public class ChatRoom {
    static final String ROOM = "room-" + UUID.randomUUID();
    static final String JOBS = "jobs-" + UUID.randomUUID();

    /** Somebody who reads the room, from wherever the arguments say. */
    static class Member implements AutoCloseable {
        private final Channel channel;
        private final BlockingQueue<String> screen = new LinkedBlockingQueue<>();
        private volatile long newestOffset = -1;

        Member(Connection connection, Map<String, Object> arguments) throws Exception {
            channel = connection.createChannel();
            channel.basicQos(100); // A stream needs a prefetch and manual acks.
            // A stream ignores the exclusive flag, so every member may set it.
            boolean autoAck = false, noLocal = false, exclusive = true;
            channel.basicConsume(ROOM, autoAck, "", noLocal, exclusive, arguments, (tag, delivery) -> {
                channel.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
                // Recovery consumes again with the same arguments, so skip what has been shown.
                long offset = (Long) delivery.getProperties().getHeaders().get("x-stream-offset");
                if (offset > newestOffset) {
                    newestOffset = offset;
                    screen.add(text(delivery));
                }
            }, tag -> {});
        }

        void expectLines(String what, String... want) throws InterruptedException {
            List<String> got = new ArrayList<>();
            while (got.size() < want.length) {
                got.add(screen.poll(10, TimeUnit.SECONDS));
            }
            expect(what, got, List.of(want));
        }

        @Override
        public void close() throws Exception {
            channel.close();
        }
    }

    public static void main(String[] arguments) throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setUri(Objects.requireNonNull(System.getenv("AMQP_URL"), "AMQP_URL is not set"));
        factory.setNetworkRecoveryInterval(500); // Recovery is on by default, every 5 s.
        try (Connection connection = factory.newConnection()) {
            Channel channel = connection.createChannel();
            channel.confirmSelect();
            try {
                chat(connection, channel, List.of(arguments).contains("--restart"));
                useWorkQueue(connection, channel);
            } finally {
                if (channel.isOpen()) {
                    channel.queueDelete(ROOM);
                    channel.exchangeDelete(ROOM);
                    channel.queueDelete(JOBS);
                }
            }
        }
        System.out.println("ok");
    }

    static void chat(Connection connection, Channel channel, boolean restart) throws Exception {
        channel.exchangeDeclare(ROOM, BuiltinExchangeType.FANOUT);
        channel.queueDeclare(ROOM, true, false, false,
                Map.of("x-queue-type", "stream", "x-max-age", "7D", "x-max-length-bytes", 20_000_000_000L));
        channel.queueBind(ROOM, ROOM, "");

        Date since;
        try (Member ada = new Member(connection, Map.of("x-stream-offset", "first"));
                Member bob = new Member(connection, Map.of("x-stream-offset", "first"))) {
            say(channel, "ada", "hello");
            say(channel, "bob", "hi");
            ada.expectLines("ada", "hello", "hi");
            bob.expectLines("bob", "hello", "hi");

            if (restart) {
                awaitRecovery((Recoverable) connection);
            }
            Thread.sleep(1100); // AMQP timestamps are whole seconds.
            since = new Date();
            say(channel, "ada", "still there?");
            say(channel, "bob", "yes");
            ada.expectLines("ada, later", "still there?", "yes");
            bob.expectLines("bob, later", "still there?", "yes");
        }

        expectHistory(connection, Map.of("x-stream-offset", "first"), "hello", "hi", "still there?", "yes");
        expectHistory(connection, Map.of("x-stream-offset", "last"), "yes");
        expectHistory(connection, Map.of("x-stream-offset", 1L), "hi", "still there?", "yes");
        expectHistory(connection, Map.of("x-stream-offset", since), "still there?", "yes");
        expectHistory(connection, Map.of("x-stream-offset", 0, "x-stream-filter", "ada"), "hello", "still there?");
    }

    static void say(Channel channel, String author, String line) throws Exception {
        var properties = new AMQP.BasicProperties.Builder().headers(Map.of("x-stream-filter-value", author)).build();
        channel.basicPublish(ROOM, "", properties, line.getBytes(StandardCharsets.UTF_8));
        channel.waitForConfirmsOrDie(10_000);
    }

    static void awaitRecovery(Recoverable connection) throws InterruptedException {
        CountDownLatch recovered = new CountDownLatch(1);
        connection.addRecoveryListener(new RecoveryListener() {
            @Override
            public void handleRecoveryStarted(Recoverable recoverable) {}

            @Override
            public void handleRecovery(Recoverable recoverable) {
                recovered.countDown();
            }
        });
        System.out.println("ready for the restart");
        expect("recovered within a minute", recovered.await(1, TimeUnit.MINUTES), true);
    }

    static void useWorkQueue(Connection connection, Channel channel) throws Exception {
        channel.queueDeclare(JOBS, true, false, false, null);
        var persistent = new AMQP.BasicProperties.Builder().deliveryMode(2).build();
        channel.basicPublish("", JOBS, persistent, "archive".getBytes(StandardCharsets.UTF_8));
        channel.waitForConfirmsOrDie(10_000);

        BlockingQueue<String> attempts = new LinkedBlockingQueue<>();
        try (Channel worker = connection.createChannel()) {
            worker.basicQos(1);
            worker.basicConsume(JOBS, false, (tag, delivery) -> {
                if (delivery.getEnvelope().isRedeliver()) {
                    worker.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
                    attempts.add("acked " + text(delivery));
                } else {
                    worker.basicNack(delivery.getEnvelope().getDeliveryTag(), false, true);
                    attempts.add("requeued " + text(delivery));
                }
            }, tag -> {});
            expect("job", attempts.poll(10, TimeUnit.SECONDS), "requeued archive");
            expect("requeued job", attempts.poll(10, TimeUnit.SECONDS), "acked archive");
        }
        expect("job after its ack", channel.basicGet(JOBS, true), null);
    }

    static void expectHistory(Connection connection, Map<String, Object> arguments, String... want) throws Exception {
        try (Member member = new Member(connection, arguments)) {
            member.expectLines(arguments.toString(), want);
        }
    }

    static void expect(String what, Object got, Object want) {
        if (!Objects.equals(got, want)) {
            throw new AssertionError(what + ": got " + got + ", want " + want);
        }
    }

    static String text(Delivery delivery) {
        return new String(delivery.getBody(), StandardCharsets.UTF_8);
    }
}
