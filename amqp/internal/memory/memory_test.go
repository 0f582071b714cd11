package memory

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/runnel/runnel/amqp/internal/refusal"
	"github.com/runnel/runnel/amqp/internal/wire"
)

const mebibyte = 1 << 20

// small has one mebibyte for bodies, beside its overdraft.
var small = Limits{TotalBytes: 8 * mebibyte, MessageBytes: mebibyte}

// idleClient sends nothing, and its context ends when it is interrupted.
type idleClient struct {
	clientsTurn bool
	end         context.CancelCauseFunc
}

func (c *idleClient) Traffic() (int64, bool) { return 0, c.clientsTurn }

func (c *idleClient) Interrupt(cause error) { c.end(cause) }

func mustTake(t *testing.T, a *Account, bytes int64) {
	t.Helper()
	if err := a.Take(t.Context(), bytes); err != nil {
		t.Error(err)
	}
}

func wantUnused(t *testing.T, b *Budget) {
	t.Helper()
	if use := b.Use(); use != (Use{}) {
		t.Errorf("the budget counts %+v", use)
	}
}

func TestLargeBuffersRunOutAndComeBack(t *testing.T) {
	b := NewBudget(Limits{TotalBytes: 48 * mebibyte})
	var buffers []*WriteBuffer
	for buffer := b.TakeWriteBuffer(); buffer != nil; buffer = b.TakeWriteBuffer() {
		buffers = append(buffers, buffer)
	}
	shares := 0
	for b.TakeReadShare() {
		shares++
	}
	if use := b.Use(); use.Buffers != 12*mebibyte || shares != 2 {
		t.Errorf("%d shares and %d buffers count as %+v, want an eighth of the limit for each kind", shares, len(buffers), use)
	}
	for _, buffer := range buffers {
		b.GiveWriteBuffer(buffer)
	}
	for range shares {
		b.GiveReadShare()
	}
	wantUnused(t, b)
}

func TestAccountsThatEachWantMoreAllFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const piece, pieces = mebibyte / 4, 10
		b := NewBudget(small)
		var clients sync.WaitGroup
		for range 20 {
			clients.Go(func() {
				a := b.NewAccount(&idleClient{})
				for range pieces {
					mustTake(t, a, piece)
					if held := b.Use().Bodies; held > mebibyte+pieces*piece {
						t.Errorf("%d bytes are held, which is more than one overdraft", held)
					}
					time.Sleep(time.Millisecond)
				}
				a.Give(pieces * piece)
			})
		}
		clients.Wait()
		wantUnused(t, b)
	})
}

func TestAnOverdraftHasALimit(t *testing.T) {
	b := NewBudget(small)
	a := b.NewAccount(&idleClient{})
	mustTake(t, a, MaxTransactionBytes)
	if err := a.Take(t.Context(), 3*mebibyte); refusal.KindOf(err) != refusal.Invalid {
		t.Errorf("got %v", err)
	}
	a.State.Take(mebibyte)
	a.GiveAll()
	wantUnused(t, b)
}

func TestAClientThatSitsOnMemoryIsInterruptedOnceAnotherWaits(t *testing.T) {
	for _, c := range []struct {
		text     string
		patience time.Duration
		hold     func(*Account)
	}{
		{"half sent", stallTime, func(*Account) {}},
		{"left unread", stallTime, func(a *Account) { a.TakeUnsent(1) }},
		{"left open", idleTransactionTime, func(a *Account) { a.KeepForCommit(2 * mebibyte) }},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := NewBudget(small)
			alive, end := context.WithCancelCause(t.Context())
			sitter, other := b.NewAccount(&idleClient{true, end}), b.NewAccount(&idleClient{})
			mustTake(t, sitter, 2*mebibyte)
			c.hold(sitter)
			context.AfterFunc(alive, sitter.GiveAll)
			time.Sleep(time.Hour)

			small, large := other.TryTake(lightBytes/2), other.TryTake(mebibyte)
			if !small || large {
				t.Errorf("without waiting, a small body got %v and a large one %v", small, large)
			}
			start := time.Now()
			mustTake(t, other, mebibyte)
			stall, _ := errors.AsType[*StallError](context.Cause(alive))
			if stall == nil || !strings.Contains(stall.Error(), c.text) || time.Since(start) != c.patience {
				t.Errorf("got %v after %v, want %q after %v", stall, time.Since(start), c.text, c.patience)
			}
		})
	}
}

func TestAWaitEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(small)
		first := b.NewAccount(&idleClient{})
		mustTake(t, first, 2*mebibyte)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := b.NewAccount(&idleClient{}).Take(ctx, mebibyte); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		first.Give(2 * mebibyte)
		wantUnused(t, b)
	})
}

func TestNoConnectionsStateShutsOutAnother(t *testing.T) {
	b := NewBudget(small)
	var states []*State
	for _, want := range []int64{small.TotalBytes / 2, small.TotalBytes / 2, 0} {
		state := &b.NewAccount(nil).State
		for taken := true; taken; {
			taken = state.Take(1 << 10)
		}
		if state.Bytes() != want+freeLeases*leaseBytes {
			t.Errorf("connection %d got %d bytes, want %d beside its free ones", len(states), state.Bytes(), want)
		}
		states = append(states, state)
	}
	for _, state := range states {
		state.Give(state.Bytes())
	}
	wantUnused(t, b)
}

func TestOnlyUnusualDefinitionsCount(t *testing.T) {
	usual := wire.Table{"x-queue-type": "stream", "x-max-age": "7D"}
	large := wire.Table{"list": []any{wire.Table{"text": strings.Repeat("x", 10_000)}}}
	if cost := ExchangeCost(usual) + QueueCost(usual, 0) + BindingCost(usual, 2); cost != 0 {
		t.Errorf("usual definitions cost %d", cost)
	}
	for name, cost := range map[string]int64{
		"exchange": ExchangeCost(large), "queue": QueueCost(large, 0), "binding": BindingCost(large, 0),
		"priorities": QueueCost(nil, 255), "topic": BindingCost(nil, 127), "group": GroupCost(large),
		"condition": ConsumerCost(wire.Table{"x-stream-filter-sql": strings.Repeat("a OR ", 100)}),
	} {
		if cost < 30_000 {
			t.Errorf("a large %s costs %d", name, cost)
		}
	}
	var d Definitions
	d.Add(MaxDefinitionBytes + 1)
	if free, costly := d.CheckRoom("v", 0), d.CheckRoom("v", 1); free != nil || refusal.KindOf(costly) != refusal.Invalid {
		t.Errorf("past the limit, a free definition got %v and another %v", free, costly)
	}
}
