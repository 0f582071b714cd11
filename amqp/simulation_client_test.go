package amqp_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
)

// visit is a client's connections to one node. It is the service, the referee and the
// test of that client's life, which it ends at the first failure, as t.Fatal would.
type visit struct {
	testing.TB
	sim     *simulation
	process *process
	began   time.Time
	// checking is set while the client takes what does not come to be missing.
	checking bool

	mu      sync.Mutex
	sockets []*socket
	over    bool
}

func (s *simulation) visit(p *process) *visit {
	return &visit{TB: s.t, sim: s, process: p, began: time.Now()}
}

// run lets a client work until it returns or its life ends, and then closes its sockets.
func (v *visit) run(work func()) {
	var working sync.WaitGroup
	working.Go(work)
	working.Wait()
	v.hangUp()
}

func (v *visit) hangUp() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.over = true
	for _, s := range v.sockets {
		_ = s.Close()
	}
}

func (v *visit) connect(to *listener) net.Conn {
	n := v.sim.network
	near, far := n.connect(&host{network: n}, v.process.host)
	to.offer(far)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.sockets = append(v.sockets, near)
	if v.over {
		_ = near.Close()
	}
	return near
}

func (v *visit) Channel() *amqptest.Channel { return amqptest.ChannelOn(v, v.connect(v.process.amqp)) }

func (v *visit) Stream() *amqptest.StreamClient {
	return amqptest.StreamOn(v, v.connect(v.process.streams))
}

// Handler is called with no socket between, so it must withhold what a dead process says.
func (v *visit) Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		response := httptest.NewRecorder()
		v.process.node.Handler().ServeHTTP(response, r)
		if !v.process.alive() {
			response.Code = http.StatusServiceUnavailable
		}
		w.WriteHeader(response.Code)
		_, _ = response.Body.WriteTo(w)
	})
}

func (v *visit) on() bool {
	if v.checking {
		time.Sleep(time.Nanosecond) // for a node that has just found damage to say so
		v.endIfDisturbed()
	}
	return true
}

// promised is true of all that a node says, even one that has lost the lead without knowing it.
func (v *visit) promised() bool {
	v.sim.promises.Add(1)
	return v.on()
}

func (v *visit) calmSince(then time.Time) bool { return v.sim.calmSince(then) }

func (v *visit) endIfDisturbed() {
	if !v.calmSince(v.began) {
		runtime.Goexit()
	}
}

func (v *visit) require(kept bool, format string, arguments ...any) bool {
	if !kept && v.on() {
		v.sim.fail("broken promise: "+format, arguments...)
	}
	return kept
}

func (v *visit) expect(happened bool, format string, arguments ...any) bool {
	if !happened {
		v.Fatalf(format, arguments...)
	}
	return true
}

// Fatal lets no fault excuse a refusal, but that of a node which stops leading, or has met damage.
func (v *visit) Fatal(arguments ...any) {
	err, _ := arguments[0].(error)
	if refusal, ok := errors.AsType[*amqp091.Error](err); ok && refusal.Server {
		damage := refusal.Code == amqp091.InternalError && v.sim.hasBeenDamaged.Load()
		v.require(refusal.Code == amqp091.ConnectionForced || damage, "a client of %s was refused: %v", v.process.machine.name, err)
	}
	v.Fatalf("%s", fmt.Sprint(arguments...))
}

func (v *visit) Fatalf(format string, arguments ...any) {
	time.Sleep(time.Nanosecond)
	v.endIfDisturbed()
	v.sim.fail("a client of %s failed with no fault to excuse it: %s", v.process.machine.name, fmt.Sprintf(format, arguments...))
	runtime.Goexit()
}
