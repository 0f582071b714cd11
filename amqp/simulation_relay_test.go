package amqp_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"time"
)

const (
	clusterSecret = "the secret of the simulated cluster"
	// These are of the peers' frames: a kind, a length and then bytes.
	frameHeaderBytes = 5
	raftFrame        = 2
	// latestMessage is the longest that a message is held, or its double.
	latestMessage = 3 * time.Second
)

// peerKey is what the nodes derive from the secret.
var peerKey = sync.OnceValue(func() ed25519.PrivateKey {
	seed, _ := hkdf.Key(sha256.New, []byte(clusterSecret), nil, "runnel peer key 1", ed25519.SeedSize) // the length is valid
	return ed25519.NewKeyFromSeed(seed)
})

// relay stands in a connection between two nodes. It has the secret, so it can end TLS on both
// sides and lose, delay or double single raft messages, which TCP alone never would.
type relay struct {
	network *network
	to      string
	callee  *tls.Conn
	// last is the newest raft message. The network's lock guards it.
	last []byte
}

// dialRelayed is dial with a relay beside the node that is called.
func (h *host) dialRelayed(_ context.Context, address string) (net.Conn, error) {
	n, to := h.network, h.find(address)
	if to == nil {
		return nil, errReset
	}
	near, far := n.connect(h, to)
	inner, innermost := n.connect(&host{network: n}, &host{network: n})
	to.peers.offer(innermost)
	n.relaying.Go(func() { (&relay{network: n, to: address}).run(far, inner) })
	return near, nil
}

func (r *relay) run(fromCaller, toCallee *socket) {
	var answering sync.WaitGroup
	defer answering.Wait()
	defer toCallee.Close()
	defer fromCaller.Close()
	// All nodes have one certificate, so the callee's will do for the relay.
	certificate := &tls.Certificate{PrivateKey: peerKey()}
	config := &tls.Config{
		InsecureSkipVerify:     true,
		SessionTicketsDisabled: true,
		CurvePreferences:       []tls.CurveID{tls.X25519},
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) > 0 {
				certificate.Certificate = [][]byte{state.PeerCertificates[0].Raw}
			}
			return nil
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil },
		GetCertificate:       func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate, r.callee.Handshake() },
	}
	r.callee = tls.Client(toCallee, config)
	caller := tls.Server(fromCaller, config)
	hello, err := readPeerFrame(caller)
	if err != nil {
		return
	}
	_, _ = r.callee.Write(hello)
	answering.Go(func() {
		_, _ = io.CopyBuffer(caller, r.callee, make([]byte, 4<<10))
		_ = fromCaller.Close()
	})
	if bytes.Contains(hello, []byte(`"purpose":"control"`)) || bytes.Contains(hello, []byte(`"purpose":"entries"`)) {
		r.carryMessages(caller)
		return
	}
	_, _ = io.CopyBuffer(r.callee, caller, make([]byte, 4<<10))
}

func readPeerFrame(from io.Reader) ([]byte, error) {
	frame := make([]byte, frameHeaderBytes)
	if _, err := io.ReadFull(from, frame); err != nil {
		return nil, err
	}
	frame = append(frame, make([]byte, binary.LittleEndian.Uint32(frame[1:]))...)
	_, err := io.ReadFull(from, frame[frameHeaderBytes:])
	return frame, err
}

func (r *relay) carryMessages(caller io.Reader) {
	n := r.network
	n.change(func() { n.relays = append(n.relays, r) })
	defer n.change(func() { n.relays = without(n.relays, r) })
	for {
		frame, err := readPeerFrame(caller)
		if err != nil {
			return
		}
		for _, delay := range r.fate(frame) {
			if delay == 0 {
				_, _ = r.callee.Write(frame)
			} else {
				time.AfterFunc(delay, func() { _, _ = r.callee.Write(frame) })
			}
		}
	}
}

// fate returns the delay of each copy of a frame that arrives.
func (r *relay) fate(frame []byte) []time.Duration {
	n := r.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if frame[0] != raftFrame {
		return []time.Duration{0}
	}
	r.last = frame
	if n.weather.lost+n.weather.late+n.weather.doubled == 0 {
		return []time.Duration{0}
	}
	delay := time.Duration(n.random.Int64N(int64(oneOf(n.random, 50*time.Millisecond, latestMessage))))
	switch chance := n.random.IntN(100); {
	case chance < n.weather.lost:
		return nil
	case chance < n.weather.lost+n.weather.late:
		return []time.Duration{delay}
	case chance < n.weather.lost+n.weather.late+n.weather.doubled:
		return []time.Duration{0, oneOf(n.random, 0, delay)}
	}
	return []time.Duration{0}
}

// repeatTo gives a node the last message of each of its links again.
func (n *network) repeatTo(address string) {
	frames := map[*relay][]byte{}
	n.change(func() {
		for _, r := range n.relays {
			if r.to == address {
				frames[r] = r.last
			}
		}
	})
	for r, frame := range frames {
		_, _ = r.callee.Write(frame)
	}
}
