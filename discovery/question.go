//go:build linux

package discovery

import (
	"sync"
	"time"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// answerWait bounds the wait for a question. It is spent once, however often a
// hung or slow device is asked.
const answerWait = 2 * time.Second

// topic is what a question is about. An answer holds for as long as the kernel's
// diskseq does; without one, a new attachment looks like the last.
type topic struct {
	path, file string
	diskseq    int64
}

// reply is what a question learns. lasting is false for an answer that may be a
// passing fault.
type reply[A any] struct {
	answer  A
	lasting bool
}

// question is one call about one topic.
type question[A any] struct {
	*kernel.Call[reply[A]]
	about topic
	// standIn is the previous question, whose answer came too late and is used in this
	// one's place. Without it, a device that is always slow would never have an answer. It
	// needs questions.mu.
	standIn *question[A]
}

// await reports false if there is no answer in time.
func (q *question[A]) await() (answer A, ok bool) {
	r, ok := q.Within(answerWait)
	return r.answer, ok
}

// questions keeps one call in flight for each topic, so that a hung device
// costs one goroutine. The zero value is ready.
type questions[A any] struct {
	mu    sync.Mutex
	asked map[topic]*question[A]
}

// ask gives a question for each topic, and forgets all other topics.
func (qs *questions[A]) ask(topics []topic, call func(topic) (answer A, lasting bool)) []*question[A] {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	asked, list := make(map[topic]*question[A], len(topics)), make([]*question[A], len(topics))
	for i, t := range topics {
		q := qs.asked[t]
		if q == nil || q.spent(t) {
			last := q
			q = &question[A]{about: t, Call: kernel.Start(func() (r reply[A]) {
				r.answer, r.lasting = call(t)
				return r
			})}
			if last != nil && last.Elapsed() >= answerWait && t.diskseq != 0 {
				q.standIn, last.standIn = last, nil
			}
		}
		asked[t], list[i] = q, q
		if q.standIn != nil && !q.Done() {
			list[i] = q.standIn
		}
	}
	qs.asked = asked
	return list
}

// spent reports whether an answer has come that need not hold for t any more.
func (q *question[A]) spent(t topic) bool {
	return q.Done() && (!q.Wait().lasting || t.diskseq == 0)
}
