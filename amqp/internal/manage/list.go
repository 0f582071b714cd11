package manage

import (
	"cmp"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/runnel/runnel/amqp/internal/pattern"
)

const (
	defaultPageSize = 100
	maxPageSize     = 500
	// maxFilterTime ends a search whose expression backtracks on name after name.
	maxFilterTime = 5 * time.Second
)

// listing answers with a list, under RabbitMQ's parameters for paging,
// filtering, sorting and choosing columns. Unless the client filters or
// sorts, no item after the page is visited, so a page costs little however long the list.
type listing[Item, View any] struct {
	// items are in their default order.
	items sequence[Item]
	// name is what a filter looks at.
	name     func(Item) string
	describe func(Item) View
	// sortKeys may give the keys of some fields more cheaply than describing each item does.
	sortKeys map[string]func(Item) sortKey
	// complete, if set, adds what costs too much to be sorted by.
	complete func(Item, *View)
}

// list answers with items that describe themselves.
func list[View any](r *request, views []View, name func(View) string) error {
	return listing[View, View]{items: sequenceOf(views), name: name, describe: func(view View) View { return view }}.answer(r)
}

func (l listing[Item, View]) answer(r *request) error {
	query := r.query
	total, paged := l.items.count, query.Get("page") != ""
	useRegex, badRegex := r.truth("use_regex")
	reverse, badReverse := r.truth("sort_reverse")
	if err := cmp.Or(badRegex, badReverse); err != nil {
		return err
	}
	if name := query.Get("name"); name != "" {
		wanted, err := nameFilter(name, useRegex)
		if err != nil {
			return err
		}
		l.items, err = l.keep(wanted)
		if err != nil {
			return err
		}
	}
	if !paged {
		return l.writeItems(r, l.choose(query.Get("sort"), reverse, 0, math.MaxInt))
	}
	filtered := l.items.count
	page, size, err := readPage(query, filtered)
	if err != nil {
		return err
	}
	items := l.choose(query.Get("sort"), reverse, (page-1)*size, min(page*size, filtered))
	r.write(fmt.Sprintf(`{"filtered_count":%d,"item_count":%d,"page":%d,"page_count":%d,"page_size":%d,"total_count":%d,"items":`,
		filtered, len(items), page, pageCount(filtered, size), size, total))
	defer r.write("}")
	return l.writeItems(r, items)
}

// keep returns the items whose names are wanted.
func (l listing[Item, View]) keep(wanted func(name string) bool) (sequence[Item], error) {
	var late atomic.Bool
	timer := time.AfterFunc(maxFilterTime, func() { late.Store(true) })
	defer timer.Stop()
	var kept []Item
	for item := range l.items.all {
		if late.Load() {
			return sequence[Item]{}, badRequest("bad_request", "invalid parameter 'name': matching it takes over %v; use a simpler expression", maxFilterTime)
		}
		if wanted(l.name(item)) {
			kept = append(kept, item)
		}
	}
	return sequenceOf(kept), nil
}

// choose returns the items from first up to end, in the order asked for. The field may be empty.
func (l listing[Item, View]) choose(field string, reverse bool, first, end int) []Item {
	switch {
	case field != "":
		items := l.lowest(end, l.sortKeyFor(field), reverse)
		return items[min(first, len(items)):]
	case reverse:
		items := l.items.slice(max(0, l.items.count-end), l.items.count-first)
		slices.Reverse(items)
		return items
	}
	return l.items.slice(first, end)
}

func (l listing[Item, View]) sortKeyFor(field string) func(Item) sortKey {
	if cheap := l.sortKeys[field]; cheap != nil {
		return cheap
	}
	path := strings.Split(field, ".")
	return func(item Item) sortKey { return sortKeyOf(l.describe(item), path) }
}

// lowest returns that many of the items that sort first. It holds no more than twice as many.
func (l listing[Item, View]) lowest(count int, keyOf func(Item) sortKey, reverse bool) []Item {
	type entry struct {
		item     Item
		key      sortKey
		position int
	}
	compare := func(x, y entry) int {
		if reverse {
			x, y = y, x
		}
		return cmp.Or(cmp.Compare(x.key.number, y.key.number), strings.Compare(x.key.text, y.key.text), x.position-y.position)
	}
	var entries []entry
	position, cut := 0, false
	for item := range l.items.all {
		next := entry{item, keyOf(item), position}
		position++
		if count == 0 || cut && compare(next, entries[count-1]) > 0 {
			continue
		}
		entries = append(entries, next)
		if len(entries)/2 == count {
			slices.SortFunc(entries, compare)
			entries, cut = entries[:count], true
		}
	}
	slices.SortFunc(entries, compare)
	items := make([]Item, min(count, len(entries)))
	for index := range items {
		items[index] = entries[index].item
	}
	return items
}

func (l listing[Item, View]) writeItems(r *request, items []Item) error {
	chosen := readColumns(r.query)
	r.write("[")
	for index, item := range items {
		view := l.describe(item)
		if l.complete != nil {
			l.complete(item, &view)
		}
		if index > 0 {
			r.write(",")
		}
		if err := r.reply(chosen.pick(view)); err != nil {
			return err
		}
	}
	r.write("]")
	return nil
}

// nameFilter ignores letter case.
func nameFilter(wanted string, isExpression bool) (func(name string) bool, error) {
	if !isExpression {
		wanted = strings.ToLower(wanted)
		return func(name string) bool { return strings.Contains(strings.ToLower(name), wanted) }, nil
	}
	expression, err := pattern.Compile("(?i)" + wanted)
	if err != nil {
		return nil, badRequest("bad_request", "invalid parameter 'name': %v", err)
	}
	return expression.Matches, nil
}

func readPage(query url.Values, items int) (page, size int, err error) {
	sizeText := cmp.Or(query.Get("page_size"), strconv.Itoa(defaultPageSize))
	page, badPage := strconv.Atoi(query.Get("page"))
	size, badSize := strconv.Atoi(sizeText)
	if badPage != nil || badSize != nil || page < 1 || size < 1 || size > maxPageSize {
		return 0, 0, badRequest("invalid_pagination_parameters", "received page %.20q and page_size %.20q; use a page from 1 and a size from 1 to %d",
			query.Get("page"), sizeText, maxPageSize)
	}
	if last := max(1, pageCount(items, size)); page > last {
		return 0, 0, badRequest("page_out_of_range", "page %d is past the last, which is %d", page, last)
	}
	return page, size, nil
}

func pageCount(items, size int) int { return (items + size - 1) / size }

// show answers with one item, under the parameter columns.
func (r *request) show(view any) error { return r.reply(readColumns(r.query).pick(view)) }
