package broker

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/runnel/runnel/amqp/internal/wire"
	"github.com/runnel/runnel/stream"
)

// recordKind begins the key of a record in the store's metadata. The rest of
// the key is names, each after its length; the value is a field table. Kinds
// sort in the order in which they must be loaded.
type recordKind byte

const (
	recordSetUp    recordKind = '0' // the cluster's name; its presence keeps the defaults from being made again
	recordVHost    recordKind = '1'
	recordUser     recordKind = '2'
	recordPolicy   recordKind = '3'
	recordExchange recordKind = '4'
	recordQueue    recordKind = '5'
	recordBinding  recordKind = '6'
)

func (k recordKind) key(names ...string) string {
	key := []byte{byte(k)}
	for _, name := range names {
		key = append(binary.AppendUvarint(key, uint64(len(name))), name...)
	}
	return string(key)
}

// record reads the fields of a stored table. A missing one is zero, so later
// versions can add fields.
type record wire.Table

func field[Value string | bool | int64 | []byte | []any | wire.Table](r record, name string) Value {
	value, _ := r[name].(Value)
	return value
}

// nested keeps a client's table as bytes, so that it may nest as deep as on the wire.
func nested(table wire.Table) []byte { return table.Encode() }

func (r record) nested(name string) wire.Table { return wire.Headers(field[[]byte](r, name)).Table() }

func toArray[Value string | int64](values []Value) []any {
	array := make([]any, len(values))
	for index, value := range values {
		array[index] = value
	}
	return array
}

func arrayField[Value string | int64](r record, name string) []Value {
	values := []Value{}
	for _, element := range field[[]any](r, name) {
		if value, ok := element.(Value); ok {
			values = append(values, value)
		}
	}
	return values
}

// load reads every record, and reports whether the defaults have been made.
func (b *Broker) load() (wasSetUp bool, err error) {
	type stored struct {
		kind  recordKind
		value []byte
	}
	var all []stored
	err = b.store.Metadata(func(key string, value []byte) error {
		all = append(all, stored{recordKind(key[0]), bytes.Clone(value)})
		return nil
	})
	for index := 0; err == nil && index < len(all); index++ {
		var fields wire.Table
		fields, err = wire.DecodeTable(all[index].value)
		if err == nil {
			err = b.loadRecord(all[index].kind, record(fields))
		}
	}
	return len(all) > 0 && all[0].kind == recordSetUp, err
}

func (b *Broker) loadRecord(kind recordKind, r record) error {
	switch kind {
	case recordSetUp:
		b.clusterName = field[string](r, "cluster_name")
		return nil
	case recordVHost:
		b.loadVHost(r)
		return nil
	case recordUser:
		return b.loadUser(r)
	}
	v, err := b.vhostOf(r)
	if err != nil {
		return err
	}
	switch kind {
	case recordPolicy:
		return v.loadPolicy(r)
	case recordExchange:
		return v.loadExchange(r)
	case recordQueue:
		return v.loadQueue(r)
	case recordBinding:
		return v.loadBinding(r)
	}
	return fmt.Errorf("%w: a record of the unknown kind %q", stream.ErrDamaged, kind)
}

// LogOwner reads one entry of a store's metadata. If that defines a queue or a
// stream, it returns its vhost, its name and the IDs of its logs.
func LogOwner(key string, value []byte) (vhost, name string, logs []uint64) {
	fields, err := wire.DecodeTable(bytes.Clone(value))
	if err != nil || key == "" || recordKind(key[0]) != recordQueue {
		return "", "", nil
	}
	r := record(fields)
	for _, id := range arrayField[int64](r, "logs") {
		logs = append(logs, uint64(id))
	}
	return field[string](r, "vhost"), field[string](r, "name"), logs
}
