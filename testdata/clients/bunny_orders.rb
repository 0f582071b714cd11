# Writes a stream, reads it in five ways and uses a work queue, with Bunny.

require "bunny"
require "securerandom"
require "timeout"

def expect(what, got, want)
  abort "#{what}: got #{got.inspect}, want #{want.inspect}" unless got == want
end

def publish(queue, body, **properties)
  queue.publish(body, **properties)
  queue.channel.wait_for_confirms or abort "#{body} was not confirmed"
end

# Returns the first count deliveries as [offset, body].
def read(stream, count, arguments)
  orders = Thread::Queue.new
  stream.channel.connection.with_channel do |reader|
    reader.prefetch(100) # A stream needs a prefetch and manual acks.
    queue = reader.queue(stream.name, passive: true)
    queue.subscribe(manual_ack: true, arguments: arguments) do |delivery, properties, body|
      reader.ack(delivery.delivery_tag)
      orders << [properties.headers["x-stream-offset"], body]
    end
    return Timeout.timeout(10) { Array.new(count) { orders.pop } }
  end
end

def use_stream(channel)
  stream = channel.queue("orders-#{SecureRandom.uuid}", durable: true, arguments: {
    "x-queue-type" => "stream",
    "x-max-age" => "7D",
    "x-max-length-bytes" => 20_000_000_000
  })
  publish(stream, "tea", headers: { "x-stream-filter-value" => "eu" })
  publish(stream, "coffee", headers: { "x-stream-filter-value" => "us" })
  sleep 1.1 # AMQP timestamps are whole seconds.
  since = Time.now
  publish(stream, "cocoa", headers: { "x-stream-filter-value" => "eu" })
  publish(stream, "juice", headers: { "x-stream-filter-value" => "us" })

  tea, coffee, cocoa, juice = [0, "tea"], [1, "coffee"], [2, "cocoa"], [3, "juice"]
  expect "first", read(stream, 4, "x-stream-offset" => "first"), [tea, coffee, cocoa, juice]
  expect "last", read(stream, 1, "x-stream-offset" => "last"), [juice]
  expect "offset", read(stream, 3, "x-stream-offset" => 1), [coffee, cocoa, juice]
  expect "timestamp", read(stream, 2, "x-stream-offset" => since), [cocoa, juice]
  expect "filter", read(stream, 2, "x-stream-offset" => "first", "x-stream-filter" => "eu"), [tea, cocoa]
ensure
  stream&.delete
end

def use_work_queue(channel)
  jobs = channel.queue("jobs-#{SecureRandom.uuid}", durable: true)
  publish(jobs, "pack", persistent: true)
  attempts = Thread::Queue.new
  channel.connection.with_channel do |worker|
    worker.prefetch(1)
    worker.queue(jobs.name, durable: true).subscribe(manual_ack: true) do |delivery, _properties, body|
      if delivery.redelivered?
        worker.ack(delivery.delivery_tag)
      else
        worker.nack(delivery.delivery_tag, false, true)
      end
      attempts << [body, delivery.redelivered?]
    end
    expect "job", Timeout.timeout(10) { attempts.pop }, ["pack", false]
    expect "requeued job", Timeout.timeout(10) { attempts.pop }, ["pack", true]
  end
  expect "job after its ack", jobs.pop, [nil, nil, nil]
ensure
  jobs&.delete
end

connection = Bunny.new(ENV.fetch("AMQP_URL")).start
channel = connection.create_channel
channel.confirm_select
use_stream(channel)
use_work_queue(channel)
connection.close
puts "ok"
