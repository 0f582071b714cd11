package format

import "github.com/runnel/runnel/filter"

// The loops of this file pass over the records of one burst for much less than
// Next would take. Each stops before a record that is unusual or malformed, and leaves it to Next.

// Position is the offset of the next record of the current burst, or that burst's end.
func (r *ChunkReader) Position() int64 { return r.offset }

// TakeWhile shows the next records of the current burst, below the offset end, to
// take. It stops before one that take declines or whose body is large, and returns the bytes passed.
func (r *ChunkReader) TakeWhile(end int64, take func(head, body []byte) bool) (bytes int) {
	records, offset := r.records.data, r.offset
	for ; offset < end; offset++ {
		length, at := shortNumber(records, 0)
		next := at + length
		if at == 0 || next > len(records) {
			break
		}
		record := records[:next:next]
		_, at = shortNumber(record, at)
		if at == 0 || at >= len(record) || record[at]&0x81 != 0 { // 64 terms or more, or a large body
			break
		}
		length, at = shortNumber(record, at+1+int(record[at]>>1)*termBytes)
		body := at + length
		if at == 0 || body > len(record) || !take(record[at:body:body], record[body:]) {
			break
		}
		records = records[next:]
	}
	return r.advance(records, offset)
}

// SkipUnless passes over the next records of the current burst, below the offset
// end, that have no term in the set. It returns the bytes passed.
func (r *ChunkReader) SkipUnless(end int64, wanted *TermSet) (bytes int) {
	records, offset := r.records.data, r.offset
scan:
	for ; offset < end; offset++ {
		length, at := shortNumber(records, 0)
		next := at + length
		if at == 0 || next > len(records) {
			break
		}
		record := records[:next]
		_, at = shortNumber(record, at)
		if at == 0 || at >= len(record) || record[at]&0x80 != 0 {
			break
		}
		for count, term := record[at]>>1, at+1; count > 0; count, term = count-1, term+termBytes {
			if term >= len(record) || wanted.hasLowByte(record[term]) {
				break scan
			}
		}
		records = records[next:]
	}
	return r.advance(records, offset)
}

func (r *ChunkReader) advance(records []byte, offset int64) (bytes int) {
	bytes = len(r.records.data) - len(records)
	r.records.data, r.offset = records, offset
	return bytes
}

// shortNumber reads a varint of one or two bytes, and returns where it ends.
// For a longer one, or one at the very end of the data, that is 0.
func shortNumber(data []byte, at int) (number, end int) {
	if at+1 >= len(data) {
		return 0, 0
	}
	low, high := int(data[at]), int(data[at+1])
	if low < 0x80 {
		return low, at + 1
	}
	if high < 0x80 {
		return low&0x7F | high<<7, at + 2
	}
	return 0, 0
}

// TermSet knows terms by their low byte alone, so it seems to hold others too. The zero value is empty.
type TermSet [4]uint64

// Add puts a term in the set.
func (s *TermSet) Add(term filter.Term) { s[byte(term)/64] |= 1 << (term % 64) }

func (s *TermSet) hasLowByte(low byte) bool { return s[low/64]&(1<<(low%64)) != 0 }
