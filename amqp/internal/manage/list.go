package manage

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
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
// filtering, sorting and choosing columns. Unless the client sorts, only the
// items on the page are described, so a page costs little however long the list.
type listing[Item, View any] struct {
	// items are in their default order.
	items []Item
	// name is what a filter looks at.
	name     func(Item) string
	describe func(Item) View
	// complete, if set, adds what costs too much to be sorted by.
	complete func(Item, *View)
}

// list answers with items that describe themselves.
func list[View any](r *request, views []View, name func(View) string) error {
	return listing[View, View]{items: views, name: name, describe: func(view View) View { return view }}.answer(r)
}

func (l listing[Item, View]) answer(r *request) error {
	query := r.query
	total, paged := len(l.items), query.Get("page") != ""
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
		err = l.keep(wanted)
		if err != nil {
			return err
		}
	}
	if field := query.Get("sort"); field != "" {
		l.sortBy(strings.Split(field, "."))
	}
	if reverse {
		slices.Reverse(l.items)
	}
	if paged {
		filtered := len(l.items)
		page, size, err := readPage(query, filtered)
		if err != nil {
			return err
		}
		l.items = l.items[min((page-1)*size, filtered):min(page*size, filtered)]
		r.write(fmt.Sprintf(`{"filtered_count":%d,"item_count":%d,"page":%d,"page_count":%d,"page_size":%d,"total_count":%d,"items":`,
			filtered, len(l.items), page, pageCount(filtered, size), size, total))
		defer r.write("}")
	}
	return l.writeItems(r, readColumns(query))
}

// keep drops the items whose names are not wanted.
func (l *listing[Item, View]) keep(wanted func(name string) bool) error {
	began := time.Now()
	kept := l.items[:0]
	for _, item := range l.items {
		if time.Since(began) > maxFilterTime {
			return badRequest("bad_request", "invalid parameter 'name': matching it takes over %v; use a simpler expression", maxFilterTime)
		}
		if wanted(l.name(item)) {
			kept = append(kept, item)
		}
	}
	l.items = kept
	return nil
}

func (l listing[Item, View]) writeItems(r *request, chosen columns) error {
	r.write("[")
	for index, item := range l.items {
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

func (l listing[Item, View]) sortBy(field []string) {
	type entry struct {
		item     Item
		key      sortKey
		position int
	}
	entries := make([]entry, len(l.items))
	for index, item := range l.items {
		entries[index] = entry{item, sortKeyOf(l.describe(item), field), index}
	}
	slices.SortFunc(entries, func(x, y entry) int {
		return cmp.Or(cmp.Compare(x.key.number, y.key.number), strings.Compare(x.key.text, y.key.text), x.position-y.position)
	})
	for index, each := range entries {
		l.items[index] = each.item
	}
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
