package amqp_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

func startOnFiles(t *testing.T, files vfs.FS) *amqptest.Server {
	return amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: files}, Server: cramped, Pipes: true})
}

// setFreeSpace returns once the store has seen it.
func setFreeSpace(files *vfs.MemFS, bytes uint64) {
	files.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: bytes, TotalBytes: 1 << 40})
	time.Sleep(time.Second)
}

func TestLowDiskBlocksOnlyPublishers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		files := vfs.NewMem()
		server := startOnFiles(t, files)
		channel, publisher, transactional := server.Channel(), server.Raw(), server.Raw()
		channel.DeclareStream("aging", amqp091.Table{"x-max-age": "5s"})
		channel.DeclareQueue("q", nil)
		channel.SendText("aging", "old")
		channel.SendText("q", "before")
		amqptest.Call[*wire.ConfirmSelectOk](publisher, 1, &wire.ConfirmSelect{})
		amqptest.Call[*wire.TxSelectOk](transactional, 1, &wire.TxSelect{})
		transactional.Publish(1, &wire.BasicPublish{RoutingKey: "q"}, nil, []byte("committed"))

		setFreeSpace(files, 1<<30-1)
		publisher.Publish(1, &wire.BasicPublish{RoutingKey: "q"}, nil, []byte("published"))
		transactional.Send(1, &wire.TxCommit{})
		for _, raw := range []*amqptest.Raw{publisher, transactional} {
			if blocked := amqptest.Expect[*wire.ConnectionBlocked](raw); blocked.Reason != "low on disk" {
				t.Errorf("blocked for %q", blocked.Reason)
			}
		}
		amqptest.Check(t, amqptest.Await(t, channel.Subscribe("q", 1, nil)).Ack(false))
		time.Sleep(time.Minute)
		if aging, queued := channel.Count("aging"), channel.Count("q"); aging != 0 || queued != 0 {
			t.Errorf("while blocked the stream has %d messages and the queue %d", aging, queued)
		}

		setFreeSpace(files, 1<<30)
		amqptest.Expect[*wire.ConnectionUnblocked](publisher)
		amqptest.Expect[*wire.BasicAck](publisher)
		amqptest.Expect[*wire.ConnectionUnblocked](transactional)
		amqptest.Expect[*wire.TxCommitOk](transactional)
	})
}

// findInTables returns the path of each table that holds the text, and where in it the text is.
func findInTables(t *testing.T, files vfs.FS, text string) map[string]int64 {
	const folder = "data/pebble"
	names, err := files.List(folder)
	amqptest.Check(t, err)
	found := map[string]int64{}
	for _, name := range names {
		if !strings.HasSuffix(name, ".sst") {
			continue
		}
		path := files.PathJoin(folder, name)
		file, err := files.Open(path)
		amqptest.Check(t, err)
		data, err := io.ReadAll(file)
		amqptest.Check(t, errors.Join(err, file.Close()))
		at := bytes.Index(data, []byte(text))
		if at >= 0 {
			found[path] = int64(at)
		}
	}
	if len(found) == 0 {
		t.Fatal("no table holds the text")
	}
	return found
}

// damageTables changes a byte of the text wherever a table holds it.
func damageTables(t *testing.T, files vfs.FS, text string) {
	for path, at := range findInTables(t, files, text) {
		file, err := files.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
		amqptest.Check(t, err)
		_, err = file.WriteAt([]byte{^text[0]}, at)
		amqptest.Check(t, errors.Join(err, file.Close()))
	}
}

func TestDamageIsReportedAndTheRestIsServed(t *testing.T) {
	for name, test := range map[string]struct {
		queueType string
		size      int
		arguments amqp091.Table
	}{
		"stream":     {"stream", 20_000, amqp091.Table{"x-stream-offset": "first"}},
		"large body": {"stream", 3 * stream.LargeBody, amqp091.Table{"x-stream-offset": "first"}},
		"group":      {"stream", 20_000, amqp091.Table{"x-stream-offset": "first", "x-stream-group": "g"}},
		"queue":      {"classic", 20_000, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				files := vfs.NewMem()
				server := startOnFiles(t, files)
				channel := server.Channel()
				channel.DeclareStream("sound", nil)
				channel.DeclareQueue("victim", amqp091.Table{"x-queue-type": test.queueType})
				channel.SendText("sound", randomText(20_000))
				channel.SendText("victim", randomText(test.size)+"the damaged part")
				server.Stop()
				damageTables(t, files, "the damaged part")
				server.Resume()

				reader := server.Channel()
				amqptest.Check(t, reader.Qos(1, 0, false))
				deliveries, _ := reader.Consume("victim", "", false, false, false, false, test.arguments) // the close may come first
				amqptest.WantRefusal(t, amqptest.Await(t, reader.Closed), 541, "'victim'", "damaged")
				if deliveries != nil {
					for range deliveries {
						t.Error("the damaged message was delivered")
					}
				}
				publisher := server.Raw()
				publisher.Publish(1, &wire.BasicPublish{RoutingKey: "sound"}, nil, nil)
				if blocked := amqptest.Expect[*wire.ConnectionBlocked](publisher); !strings.Contains(blocked.Reason, "damaged") {
					t.Errorf("blocked for %q", blocked.Reason)
				}
				if got := amqptest.Await(t, server.Channel().Subscribe("sound", 1, amqp091.Table{"x-stream-offset": "first"})); len(got.Body) != 20_000 {
					t.Errorf("the sound stream gave %d bytes", len(got.Body))
				}
			})
		})
	}
}

// A wide fanout commits in the middle of a publish. If that fails, what came before in the batch is lost with it.
func TestFailedCommitConfirmsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unreadable := errorfs.Toggle{Injector: errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpFileReadAt {
				return errorfs.ErrInjected
			}
			return nil
		})}
		server := amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: errorfs.Wrap(vfs.NewMem(), &unreadable), CacheBytes: 1}, Pipes: true})
		channel := server.Channel()
		for index := range 100 {
			channel.DeclareStream(fmt.Sprint(index), nil)
			amqptest.Check(t, channel.QueueBind(fmt.Sprint(index), "", "amq.fanout", false, nil))
		}
		sequence := func(number int) wire.Properties {
			return wire.Properties(wire.NoProperties).WithHeaders(wire.Table{"x-stream-producer": "p", "x-stream-sequence": number}.Encode())
		}
		channel.Send("", "0", amqp091.Publishing{Headers: amqp091.Table{"x-stream-producer": "p", "x-stream-sequence": 1}})
		server.Restart() // so that the next commit must read the sequence

		raw := server.Raw()
		amqptest.Call[*wire.ConfirmSelectOk](raw, 1, &wire.ConfirmSelect{})
		unreadable.On()
		defer unreadable.Off()
		frames := raw.AppendPublish(nil, 1, &wire.BasicPublish{RoutingKey: "0"}, sequence(2), nil)
		raw.Write(raw.AppendPublish(frames, 1, &wire.BasicPublish{Exchange: "amq.fanout"}, nil, make([]byte, 1000)))
		if closed := amqptest.Expect[*wire.ConnectionClose](raw); closed.Code != 541 {
			t.Errorf("closed with %+v", closed)
		}
	})
}

// failingVariable makes the test binary a server whose disk fails at that kind of operation.
const failingVariable = "RUNNEL_TEST_FAILING_OPERATION"

func TestFailingDiskConfirmsNothing(t *testing.T) {
	kinds := map[string]errorfs.OpKind{"writing": errorfs.OpFileWrite, "syncing": errorfs.OpFileSyncData}
	if operation := os.Getenv(failingVariable); operation != "" {
		publishOnFailingDisk(t, kinds[operation])
		return
	}
	for operation := range kinds {
		directory := t.TempDir()
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Dir, child.Env = directory, append(os.Environ(), failingVariable+"="+operation)
		output, _ := child.CombinedOutput()
		lines := strings.Split(strings.TrimSpace(string(output)), "\n")
		if child.ProcessState.ExitCode() != 1 || len(lines) != 1 || !strings.Contains(lines[0], "the disk failed") || !strings.Contains(lines[0], operation) {
			t.Errorf("after a failure in %s the server ended with %v and said:\n%s", operation, child.ProcessState, output)
		}
		server := amqptest.Start(t, amqptest.Options{Store: stream.Options{Dir: directory + "/data"}})
		if got := amqptest.Await(t, server.Channel().Subscribe("s", 1, amqp091.Table{"x-stream-offset": "first"})); string(got.Body) != "confirmed" {
			t.Errorf("the next start has %q", got.Body)
		}
	}
}

func publishOnFailingDisk(t *testing.T, kind errorfs.OpKind) {
	failing := errorfs.Toggle{Injector: errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == kind && strings.HasSuffix(op.Path, ".log") {
			return errorfs.ErrInjected
		}
		return nil
	})}
	server := amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: errorfs.Wrap(vfs.Default, &failing), Dir: "data"}})
	channel := server.Channel()
	channel.DeclareStream("s", nil)
	channel.SendText("s", "confirmed")
	failing.On()
	channel.SendText("s", "lost")
	fmt.Println("a message was confirmed after the disk had failed")
}

// gatedDisk holds back every fsync of the log while it is shut.
type gatedDisk struct {
	gate atomic.Pointer[chan struct{}]
}

func (g *gatedDisk) files() vfs.FS {
	return errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if gate := g.gate.Load(); gate != nil && op.Kind == errorfs.OpFileSyncData && strings.HasSuffix(op.Path, ".log") {
			<-*gate
		}
		return nil
	}))
}

func (g *gatedDisk) shut() (open func()) {
	gate := make(chan struct{})
	g.gate.Store(&gate)
	return sync.OnceFunc(func() { close(gate) })
}

func TestPublisherCannotOutrunTheDisk(t *testing.T) {
	var disk gatedDisk
	server := amqptest.Start(t, amqptest.Options{Store: stream.Options{FS: disk.files()}, Server: cramped})
	server.Channel().DeclareStream("s", nil)
	raw := server.Raw()
	amqptest.Call[*wire.ConfirmSelectOk](raw, 1, &wire.ConfirmSelect{})
	open := disk.shut()
	defer open()
	const most = 200 // MiB, several times what the store and the sockets may hold
	sent := flood(raw, bytes.Repeat(raw.AppendPublish(nil, 1, &wire.BasicPublish{RoutingKey: "s"}, nil, make([]byte, 1000)), 1024), most)
	if use := server.AMQP.MemoryUse(); sent == most || use.Buffers > cramped.MemoryLimit {
		t.Errorf("the server took %d MiB, and counts %+v", sent, use)
	}
	open()
	for confirmed := uint64(0); confirmed < uint64(sent*1024); {
		confirmed = amqptest.Expect[*wire.BasicAck](raw).DeliveryTag
	}
}

// A crash could undo the change, and bring back a stream without a message that was confirmed.
func TestAConfirmWaitsForTheChangeThatLeftItsMessageNoRoute(t *testing.T) {
	for name, change := range map[string]wire.Method{
		"unbind": &wire.QueueUnbind{Queue: "s", Exchange: "amq.fanout"},
		"delete": &wire.QueueDelete{Queue: "s"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var disk gatedDisk
				server := startOnFiles(t, disk.files())
				channel, administrator := server.Channel(), server.Raw()
				channel.DeclareStream("s", nil)
				amqptest.Check(t, channel.QueueBind("s", "", "amq.fanout", false, nil))
				open := disk.shut()
				defer open()
				administrator.Send(1, change)
				synctest.Wait()
				confirmation, err := channel.PublishWithDeferredConfirm("amq.fanout", "", false, false, amqp091.Publishing{})
				amqptest.Check(t, err)
				synctest.Wait()
				if confirmation.Acked() {
					t.Error("the confirm came before the fsync")
				}
				open()
				if !confirmation.Wait() {
					t.Error("the message was refused")
				}
				administrator.Next()
			})
		})
	}
}

func TestAcksThatArrivedBeforeAFailedWriteCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var disk gatedDisk
		server := startOnFiles(t, disk.files())
		channel, worker := server.Channel(), server.Raw()
		channel.DeclareStream("s", nil)
		channel.SendText("s", "done", "done", "fatal")
		amqptest.Call[*wire.BasicQosOk](worker, 1, &wire.BasicQos{PrefetchCount: 10})
		amqptest.Call[*wire.BasicConsumeOk](worker, 1, &wire.BasicConsume{Queue: "s", Arguments: wire.Table{"x-stream-group": "g", "x-stream-offset": "first"}})
		for range 3 {
			amqptest.Expect[*wire.BasicDeliver](worker)
		}
		channel.SendText("s", "never read")
		open := disk.shut()
		defer open()
		// The declare keeps the reader from the ack until the writer has failed.
		worker.Write(methodFrames(&wire.QueueDeclare{Queue: "q", Durable: true}, &wire.BasicAck{DeliveryTag: 2, Multiple: true}))
		worker.Socket.Close()
		synctest.Wait()
		open()
		synctest.Wait()
		next := amqptest.Await(t, channel.Subscribe("s", 1, amqp091.Table{"x-stream-group": "g"}))
		if string(next.Body) != "fatal" || next.Headers["x-delivery-count"] != int64(1) {
			t.Errorf("got %q, with %v", next.Body, next.Headers)
		}
	})
}

// randomText does not compress, so it shows in a table as it is.
func randomText(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return text.String()[:size]
}
