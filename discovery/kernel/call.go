//go:build linux

package kernel

import "time"

// Call is a call into the kernel that a hung device can block for ever. Nothing
// cancels such a call, so only the wait for it is bounded. Keep the Call and
// start no other for that device until it is done: a hung device then costs one
// goroutine, and one wait.
type Call[A any] struct {
	began  time.Time
	done   chan struct{}
	answer A
	took   time.Duration
}

// Start makes the call in a goroutine of its own.
func Start[A any](call func() A) *Call[A] {
	c := &Call[A]{began: time.Now(), done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.answer = call()
		c.took = time.Since(c.began)
	}()
	return c
}

// Within waits until the call is limit old, and reports whether it has answered.
// The limit counts from Start, so all waits together take no longer than that.
func (c *Call[A]) Within(limit time.Duration) (answer A, ok bool) {
	if left := limit - time.Since(c.began); left > 0 && !c.Done() {
		select {
		case <-c.done:
		case <-time.After(left):
		}
	}
	if !c.Done() {
		return answer, false
	}
	return c.answer, true
}

// Wait gives the answer, however long that takes.
func (c *Call[A]) Wait() A {
	<-c.done
	return c.answer
}

// Done reports whether the call has answered.
func (c *Call[A]) Done() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// Elapsed is how long the call took, or has taken so far.
func (c *Call[A]) Elapsed() time.Duration {
	if c.Done() {
		return c.took
	}
	return time.Since(c.began)
}
