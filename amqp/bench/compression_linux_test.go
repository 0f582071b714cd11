package bench

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/runnel/runnel/amqp/internal/wire"
)

const chatBodyBytes = 200

var chatWords = strings.Fields(`about after again agree almost answer anyone around asked because before better between build call change check
	coffee coming could customer deploy design did does done early email enough evening every feature find first fixed for friday from going good
	great have hello help here home how idea if in invoice is issue it just know last late later let like link look lunch make maybe meeting
	minutes monday more morning need never new next no not now of office okay on one only open or order our plan please problem question ready
	really release review right said see send should soon sorry start still sure team test thanks that the then there think this ticket time to
	today tomorrow try update us wait want was we week what when where why will with work would yes yesterday you your`)

// appendChat appends a chat message as JSON: a random ID, its room, sender and time, and some words.
func appendChat(out []byte, random *rand.Rand, room string, number int) []byte {
	end := len(out) + chatBodyBytes - len(`"}`)
	out = fmt.Appendf(out, `{"id":"%016x%016x","room":%q,"from":"user-%05d","sent":%d,"kind":"text","text":"`,
		random.Uint64(), random.Uint64(), room, random.IntN(20)*4999, 1_800_000_000_000+number*1000+random.IntN(1000))
	for len(out) < end {
		out = append(append(out, chatWords[random.IntN(len(chatWords))]...), ' ')
	}
	return append(out[:end], `"}`...)
}

// storeChat publishes to the rooms in turn, and returns the disk that tables take after a clean restart.
func (p *process) storeChat(rooms []string, count int) (mebibytes float64) {
	const window = 1000
	d, random := p.confirming(), rand.New(rand.NewPCG(uint64(count), 0))
	var body []byte
	for sent, confirmed := 0, 0; confirmed < count; {
		for ; sent < min(count, confirmed+window); sent++ {
			body = appendChat(body[:0], random, rooms[sent%len(rooms)], sent)
			d.send(rooms[sent%len(rooms)], nil, body)
		}
		ack, err := await[*wire.BasicAck](d.native)
		must(p.b, err)
		confirmed = int(ack.DeliveryTag)
	}
	p.restart(syscall.SIGTERM)
	return p.diskMiB("*.sst")
}

// timeReplay is the time to read the rooms whole.
func (p *process) timeReplay(rooms []string, count int) time.Duration {
	d, start := p.connect(), time.Now()
	for _, room := range rooms {
		must(p.b, d.read(room, firstWith(nil), count/len(rooms), func(delivery) {}))
	}
	return time.Since(start)
}

// medianSeconds has the servers take turns at the work, and returns each one's median time.
func medianSeconds(servers []*process, work func(*process) time.Duration) (seconds []float64) {
	const runs = 11
	times := make([][]time.Duration, len(servers))
	for range runs {
		for index, p := range servers {
			times[index] = append(times[index], work(p))
		}
	}
	for _, each := range times {
		seconds = append(seconds, percentile(each, 50).Seconds())
	}
	return seconds
}

// BenchmarkCompression stores chat messages of 200 B in 10 rooms, under each kind of compression.
// It replays them on a running server, whose cache holds a third of a million, and then
// with a restart before each replay, so that every block must be decompressed.
func BenchmarkCompression(b *testing.B) {
	binary, kinds := buildServer(b), []string{"off", "fast", "small"}
	for _, count := range []int{1_000_000, 100_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			var servers []*process
			var rooms []string
			var goals []goal
			for _, kind := range kinds {
				p := startBinary(b, binary, "RUNNEL_COMPRESSION="+kind)
				rooms = p.connect().streams("room", 10, nil)
				stored := goal{unit: kind + "-bytes/byte", value: p.storeChat(rooms, count) * mebibyte / float64(count*chatBodyBytes)}
				if kind != "off" {
					stored.most = 0.75
				}
				servers, goals = append(servers, p), append(goals, stored)
			}
			running := medianSeconds(servers, func(p *process) time.Duration { return p.timeReplay(rooms, count) })
			cold := medianSeconds(servers, func(p *process) time.Duration {
				p.restart(syscall.SIGTERM)
				return p.timeReplay(rooms, count)
			})
			report(b, append(goals,
				goal{unit: "off-replay/s", value: float64(count) / running[0]},
				goal{unit: "replay-fast/off", value: running[0] / running[1], least: 0.8},
				goal{unit: "replay-small/off", value: running[0] / running[2]},
				goal{unit: "cold-fast/off", value: cold[0] / cold[1]},
				goal{unit: "cold-small/off", value: cold[0] / cold[2]},
			)...)
		})
	}
}
