package broker

import (
	"bytes"
	"encoding/binary"

	"github.com/runnel/runnel/amqp/internal/wire"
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
	recordImport   recordKind = '7' // a part of an import that is under way
	recordRedrive  recordKind = 'R' // the log of a group's redriven letters
)

func (k recordKind) key(names ...string) string {
	key := []byte{byte(k)}
	for _, name := range names {
		key = append(binary.AppendUvarint(key, uint64(len(name))), name...)
	}
	return string(key)
}

// cutPart splits off bytes that follow their length, and reports whether they are all there.
func cutPart(data []byte) (part, rest []byte, ok bool) {
	length, lengthBytes := binary.Uvarint(data)
	if lengthBytes <= 0 || length > uint64(len(data)-lengthBytes) {
		return nil, nil, false
	}
	return data[lengthBytes:][:length], data[lengthBytes:][length:], true
}

// checkRecord copies a record, and reports false for metadata that is not the broker's. A program
// that embeds the server may store its own.
func checkRecord(key string, value []byte) (_ recordKind, _ wire.Headers, ok bool) {
	if key == "" {
		return 0, nil, false
	}
	kind, names := recordKind(key[0]), []byte(key[1:])
	if (len(names) == 0) != (kind == recordSetUp) {
		return 0, nil, false
	}
	for len(names) > 0 {
		_, names, ok = cutPart(names)
		if !ok {
			return 0, nil, false
		}
	}
	fields, err := wire.CheckHeaders(bytes.Clone(value))
	return kind, fields, err == nil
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
func (b *Broker) load(unfinished *unfinishedImport) (wasSetUp bool, err error) {
	type stored struct {
		kind   recordKind
		fields wire.Headers
	}
	// Loading a record may call the store, which a visitor must not do.
	var all []stored
	err = b.store.Metadata(func(key string, value []byte) error {
		switch kind, fields, ok := checkRecord(key, value); {
		case ok && kind == recordImport:
			unfinished.load(key, record(fields.Table()))
		case ok:
			all = append(all, stored{kind, fields})
			wasSetUp = wasSetUp || kind == recordSetUp
		}
		return nil
	})
	for index := 0; err == nil && index < len(all); index++ {
		err = b.loadRecord(all[index].kind, all[index].fields)
		all[index].fields = nil
	}
	return wasSetUp, err
}

// vhostLoaders load the kinds of record that belong to a vhost, but for queues.
var vhostLoaders = map[recordKind]func(*VHost, record) error{
	recordPolicy:   (*VHost).loadPolicy,
	recordExchange: (*VHost).loadExchange,
	recordBinding:  (*VHost).loadBinding,
	recordRedrive:  (*VHost).loadRedrive,
}

func (b *Broker) loadRecord(kind recordKind, fields wire.Headers) error {
	if kind == recordQueue {
		v, err := b.vhostOf(fields)
		if err != nil {
			return err
		}
		return v.loadQueue(fields)
	}
	r := record(fields.Table())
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
	load, known := vhostLoaders[kind]
	if !known {
		return nil // it is not the broker's, since a later format would not have been opened
	}
	v, err := b.vhostOf(fields)
	if err != nil {
		return err
	}
	return load(v, r)
}

// LogOwner reads one entry of a store's metadata. If that defines a queue or a
// stream, or a log that is part of one, it returns its vhost, its name and the IDs of those logs.
func LogOwner(key string, value []byte) (vhost, name string, logs []uint64) {
	kind, fields, ok := checkRecord(key, value)
	if !ok || kind != recordQueue && kind != recordRedrive {
		return "", "", nil
	}
	r := record(fields.Table())
	for _, id := range arrayField[int64](r, "logs") {
		logs = append(logs, uint64(id))
	}
	return field[string](r, "vhost"), field[string](r, "name"), logs
}
