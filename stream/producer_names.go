package stream

import (
	"strings"

	"github.com/runnel/runnel/stream/internal/engine"
	"github.com/runnel/runnel/stream/internal/format"
)

// Producers returns, in order, the first limit names with the prefix for which
// the log stores a sequence. It may miss those of commits that are not synced.
func (l *Log) Producers(prefix string, limit int) (names []string, err error) {
	keys := format.Between(format.ProducerKey(l.id, prefix), format.KindProducer.Of(l.id).Upper)
	err = l.store.scan(keys, func(key, _ []byte) error {
		name := string(format.NameIn(key))
		if len(names) >= limit || !strings.HasPrefix(name, prefix) {
			return engine.ErrStop
		}
		names = append(names, name)
		return nil
	})
	return names, err
}
