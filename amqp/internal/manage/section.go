package manage

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
)

// maxSectionItems bounds the memory of a list whose items are as short as {}. Real ones fill maxDefinitionsBytes first.
const maxSectionItems = 1 << 20

// section is a list in a file of definitions. An error in it names the item.
type section[Item any] []Item

func (s *section[Item]) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	opening, err := decoder.Token()
	if err != nil || opening == nil {
		return err
	}
	if opening != json.Delim('[') {
		return badValue("expected an array, not %.40s", data)
	}
	items := section[Item]{}
	for decoder.More() {
		if len(items) == maxSectionItems {
			return badValue("it has over %d items", maxSectionItems)
		}
		start := decoder.InputOffset()
		var item Item
		if err := decoder.Decode(&item); err != nil {
			text := bytes.TrimLeft(data[start:decoder.InputOffset()], ", \t\r\n")
			return badValue("item %d%s: %v", len(items)+1, identifyItem(text), explainMismatch("it", err))
		}
		items = append(items, item)
	}
	*s = items
	return nil
}

// identifyItem quotes the fields by which a person would search a file for the item.
func identifyItem(text []byte) string {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(text, &fields) // what is no object has only its position
	var known []string
	for _, name := range []string{"name", "user", "source", "destination", "vhost"} {
		var value string
		if err := json.Unmarshal(fields[name], &value); err == nil {
			known = append(known, fmt.Sprintf("%s '%.255s'", name, value))
		}
	}
	if known == nil {
		return ""
	}
	return " (" + strings.Join(known, ", ") + ")"
}
