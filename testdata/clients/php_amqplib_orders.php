<?php
// Writes a stream, reads it in five ways and uses a work queue, with php-amqplib.

require 'PhpAmqpLib/autoload.php'; // Debian's. With Composer: vendor/autoload.php.

use PhpAmqpLib\Channel\AMQPChannel;
use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Message\AMQPMessage;
use PhpAmqpLib\Wire\AMQPTable;

function expect(string $what, mixed $got, mixed $want): void
{
    if ($got !== $want) {
        throw new RuntimeException("$what: got " . json_encode($got) . ', want ' . json_encode($want));
    }
}

function publish(AMQPChannel $channel, string $queue, string $body, array $headers = []): void
{
    $channel->basic_publish(new AMQPMessage($body, [
        'delivery_mode' => AMQPMessage::DELIVERY_MODE_PERSISTENT,
        'application_headers' => new AMQPTable($headers),
    ]), '', $queue);
    $channel->wait_for_pending_acks(10);
}

/** Passes the first $count deliveries to $handle, and returns what it made of them. */
function consume(AMQPChannel $channel, string $queue, int $count, array $arguments, callable $handle): array
{
    $results = [];
    $reader = $channel->getConnection()->channel();
    $reader->basic_qos(0, 100, false); // A stream needs a prefetch and manual acks.
    $callback = function (AMQPMessage $message) use (&$results, $handle) {
        $results[] = $handle($message);
    };
    $reader->basic_consume($queue, callback: $callback, arguments: new AMQPTable($arguments));
    while (count($results) < $count) {
        $reader->wait(timeout: 10);
    }
    $reader->close();
    return $results;
}

function useStream(AMQPChannel $channel, string $stream): void
{
    $channel->queue_declare($stream, durable: true, auto_delete: false, arguments: new AMQPTable([
        'x-queue-type' => 'stream',
        'x-max-age' => '7D',
        'x-max-length-bytes' => 20_000_000_000,
    ]));
    publish($channel, $stream, 'tea', ['x-stream-filter-value' => 'eu']);
    publish($channel, $stream, 'coffee', ['x-stream-filter-value' => 'us']);
    usleep(1_100_000); // AMQP timestamps are whole seconds.
    $since = new DateTimeImmutable();
    publish($channel, $stream, 'cocoa', ['x-stream-filter-value' => 'eu']);
    publish($channel, $stream, 'juice', ['x-stream-filter-value' => 'us']);

    $read = fn (int $count, array $arguments) => consume($channel, $stream, $count, $arguments, function ($message) {
        $message->ack();
        return [$message->get('application_headers')['x-stream-offset'], $message->getBody()];
    });
    [$tea, $coffee, $cocoa, $juice] = [[0, 'tea'], [1, 'coffee'], [2, 'cocoa'], [3, 'juice']];
    expect('first', $read(4, ['x-stream-offset' => 'first']), [$tea, $coffee, $cocoa, $juice]);
    expect('last', $read(1, ['x-stream-offset' => 'last']), [$juice]);
    expect('offset', $read(3, ['x-stream-offset' => 1]), [$coffee, $cocoa, $juice]);
    expect('timestamp', $read(2, ['x-stream-offset' => $since]), [$cocoa, $juice]);
    expect('filter', $read(2, ['x-stream-offset' => 'first', 'x-stream-filter' => 'eu']), [$tea, $cocoa]);
}

function useWorkQueue(AMQPChannel $channel, string $jobs): void
{
    $channel->queue_declare($jobs, durable: true, auto_delete: false);
    publish($channel, $jobs, 'pack');
    $attempts = consume($channel, $jobs, 2, [], function ($message) {
        $message->isRedelivered() ? $message->ack() : $message->nack(requeue: true);
        return [$message->getBody(), $message->isRedelivered()];
    });
    expect('attempts at the job', $attempts, [['pack', false], ['pack', true]]);
    expect('job after its ack', $channel->basic_get($jobs), null);
}

$url = array_map('rawurldecode', parse_url(getenv('AMQP_URL') ?: throw new RuntimeException('AMQP_URL is not set')));
$vhost = substr($url['path'] ?? '', 1) ?: '/';
$connection = new AMQPStreamConnection($url['host'], $url['port'] ?? 5672, $url['user'], $url['pass'], $vhost);
$channel = $connection->channel();
$channel->confirm_select();
$channel->set_nack_handler(fn ($message) => throw new RuntimeException("{$message->getBody()} was not confirmed"));

$stream = uniqid('orders-');
$jobs = uniqid('jobs-');
try {
    useStream($channel, $stream);
    useWorkQueue($channel, $jobs);
} finally {
    if ($channel->is_open()) {
        $channel->queue_delete($stream);
        $channel->queue_delete($jobs);
    }
}
$connection->close();
echo "ok\n";
