package bench

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync"
)

const (
	smallBodyBytes = 128
	largeBodyBytes = 1024
	// numberBytes is the start of a body, which holds the message's number.
	numberBytes = 8
	// noiseBytes is far more than a broker compresses at once.
	noiseBytes = 4 << 20
)

var noise = sync.OnceValue(func() []byte {
	data := make([]byte, noiseBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
	return data
})

// filling is what follows the number in a body. It does not compress, and a
// receiver can work it out. The body must be shorter than noiseBytes.
func filling(number, bodyBytes int) []byte {
	start := uint(number) * uint(bodyBytes) % uint(noiseBytes-bodyBytes)
	return noise()[start:][:bodyBytes-numberBytes]
}

func appendBody(out []byte, number, bodyBytes int) []byte {
	return append(binary.BigEndian.AppendUint64(out, uint64(number)), filling(number, bodyBytes)...)
}

// A load is messages numbered from 0, which take its routes in turn.
type load struct {
	routes           []route
	count, bodyBytes int
	// window is how many may await a confirm. With 0, none is asked for.
	window int
}

// publish sends the load by a client prepared for it, and waits for every confirm.
func (s *session) publish(c client, load load) error {
	var body []byte
	for published, confirmed := 0, 0; confirmed < load.count; {
		for ; published < min(load.count, confirmed+load.window); published++ {
			body = appendBody(body[:0], published, load.bodyBytes)
			if err := c.publish(published%len(load.routes), body); err != nil {
				return fmt.Errorf("publishing message %d of %d: %w", published, load.count, s.cause(err))
			}
		}
		total, err := c.awaitConfirms()
		if err != nil {
			return fmt.Errorf("with %d of %d messages confirmed: %w", confirmed, load.count, s.cause(err))
		}
		confirmed = total
	}
	return nil
}
