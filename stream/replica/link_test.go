package replica

import (
	"io"
	"testing"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/runnel/runnel/stream/internal/peer"
)

func TestBadMessageClosesOnlyItsLink(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		leader, from := c.leader(), c.follower()
		store, term := leader.store.Load(), leader.Status().Term
		raw := func(bytes string) func(*peer.Conn) {
			return func(conn *peer.Conn) { _, _ = io.WriteString(conn, bytes) }
		}
		message := func(kind raftpb.MessageType, index uint64) func(*peer.Conn) {
			return func(conn *peer.Conn) {
				writer := peer.NewWriter(conn)
				writer.Write(peer.Frame{Message: &raftpb.Message{Type: &kind, Term: &term, Index: &index}})
				_ = writer.Flush()
			}
		}
		// The test takes the follower's place, so that its links do not displace the test's.
		speaker := &Node{options: from.Node.options, network: from.network, identity: from.currentIdentity()}
		from.stop()
		for name, send := range map[string]func(*peer.Conn){
			"an unknown kind":        raw("\x09\x01\x00\x00\x00x"),
			"an oversized message":   raw("\x02\xff\xff\xff\x7f"),
			"a truncated message":    raw("\x02\x01\x00\x00\x00\x03"),
			"a note that is no JSON": raw("\x01\x01\x00\x00\x00{"),
			"no members":             raw("\x01\x0e\x00\x00\x00" + `{"members":{}}`),
			"a proposal":             message(raftpb.MsgProp, 0),
			"an impossible ack":      message(raftpb.MsgAppResp, 1<<40),
		} {
			conn, _, err := speaker.call(t.Context(), leader.name, hello{Purpose: purposeControl, To: leader.currentIdentity().ID})
			check(t, err)
			check(t, conn.SetReadDeadline(time.Now().Add(receiptInterval/2)))
			send(conn)
			if _, err := io.ReadAll(conn); err != nil {
				t.Errorf("after %s, the link stayed open: %v", name, err)
			}
			check(t, conn.Close())
		}
		leader.awaitLog("closed a link from node " + from.name)
		c.publish("next")
		equal(t, "the store, which nothing should have ended", leader.store.Load(), store)
	})
}

func TestMemberThatCannotBeDialledIsNotCountedOn(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		leader := c.leader()
		hidden, healthy := c.others(leader)[0], c.others(leader)[1]
		hidden.stop()
		check(t, hidden.open(func(*Options) { c.network.hide(hidden.name) }))
		time.Sleep(time.Second)
		equal(t, "whether the healthy follower is critical", healthy.Status().QuorumCritical, true)
		is(t, leader.Remove(t.Context(), healthy.name), ErrRefused)
		mentions(t, leader.Transfer(t.Context(), hidden.name), "cannot be reached")
		leader.awaitLog("cannot be reached at its address\" node=" + leader.name + " address=" + hidden.name)
		c.publish("after")
	})
}

func TestTransferWaitsForALinkThatIsBeingDialled(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, c *cluster) {
		leader, next := c.leader(), c.follower()
		next.stop()
		check(t, next.open(func(*Options) { c.network.hide(next.name) }))
		time.Sleep(tickInterval)
		time.AfterFunc(time.Second, func() { c.network.reveal(next.host) })
		check(t, leader.Transfer(t.Context(), next.name))
		equal(t, "whether it complained", leader.logs.has("cannot be reached"), false)
	})
}
