package format

// WordOffsets is how many offsets one Word covers.
const WordOffsets = 64

// Group is the value of a group's key:
//
//	log, position, suspect below, passed bytes, trimmed, name, settings
//
// with a length before each of the last two.
type Group struct {
	Log      uint64
	Position int64
	// SuspectBelow is the offset below which a crash may have hidden a delivery.
	SuspectBelow int64
	// PassedBytes is the size of all before the position, in a consumed log.
	PassedBytes int64
	// Trimmed counts the messages that retention removed before they were settled.
	Trimmed  int64
	Name     string
	Settings []byte
}

// Append encodes the group.
func (g *Group) Append(out []byte) []byte {
	out = appendNumbers(out, int64(g.Log), g.Position, g.SuspectBelow, g.PassedBytes, g.Trimmed)
	return appendBytes(appendBytes(out, g.Name), g.Settings)
}

// Decode reads the group.
func (g *Group) Decode(value []byte) error {
	d := decoder{data: value}
	g.Log = uint64(d.number())
	d.numbers(&g.Position, &g.SuspectBelow, &g.PassedBytes, &g.Trimmed)
	g.Name = string(d.bytes())
	g.Settings = d.bytes()
	return d.err()
}

// Word is a group's state for WordOffsets offsets, of which some are unsettled.
// Its key holds the first offset divided by WordOffsets, and its value is
//
//	unsettled bits, unsent bits, then for each failed message: bit, failures, due.
type Word struct {
	// Unsent are the unsettled messages that no consumer has seen.
	Unsettled, Unsent uint64
	Failed            []Failure
}

// Failure is the history of a message that has failed.
type Failure struct {
	// Bit is the message's place in its word.
	Bit   int64
	Count int64
	// Due is when it may be offered again, in microseconds.
	Due int64
}

// Append encodes the word.
func (w *Word) Append(out []byte) []byte {
	out = appendNumbers(out, int64(w.Unsettled), int64(w.Unsent))
	for _, failed := range w.Failed {
		out = appendNumbers(out, failed.Bit, failed.Count, failed.Due)
	}
	return out
}

// Decode reads the word, and reuses the memory of Failed.
func (w *Word) Decode(value []byte) error {
	d := decoder{data: value}
	w.Unsettled, w.Unsent, w.Failed = uint64(d.number()), uint64(d.number()), w.Failed[:0]
	for len(d.data) > 0 {
		w.Failed = append(w.Failed, Failure{Bit: d.number(), Count: d.number(), Due: d.number()})
	}
	return d.err()
}
