package netsim

import "slices"

// A fifo is a queue that reuses its memory. The zero value is empty.
type fifo[T any] struct {
	items []T
	head  int
}

func (q *fifo[T]) len() int    { return len(q.items) - q.head }
func (q *fifo[T]) front() T    { return q.items[q.head] }
func (q *fifo[T]) push(item T) { q.items = append(q.items, item) }

func (q *fifo[T]) pop() T {
	item := q.front()
	clear(q.items[q.head:][:1])
	if q.head++; q.head >= q.len() {
		q.items, q.head = slices.Delete(q.items, 0, q.head), 0
	}
	return item
}
