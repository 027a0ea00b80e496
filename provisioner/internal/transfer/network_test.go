package transfer

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

// receiving runs one Receive meanwhile, and gives the way to wait for it.
func receiving(t testing.TB, l *Listener, p pair, o Order) (wait func() error) {
	var err error
	var done sync.WaitGroup
	done.Go(func() { _, err = l.Receive(t.Context(), p.spare, o) })
	t.Cleanup(done.Wait)
	return func() error {
		done.Wait()
		return err
	}
}

func wantInterrupted(t testing.TB, err, cause error) {
	t.Helper()
	if !Interrupted(err) || !errors.Is(err, cause) {
		t.Errorf("error is %v, want an interruption by %v", err, cause)
	}
}

func TestOnlyThePeerIsHeardAndNobodyKeepsItOut(t *testing.T) {
	source, spare := noisy(t, 2*mib), testdisk.NewFaulty(t, 2*mib, testdisk.Faults{})
	p, receiver, sender, other := openPair(t, source.Path, spare.Path), newKey(t), newKey(t), newKey(t)
	l := listen(t, receiver, sender.Fingerprint())
	address, order, reads := l.Addr().String(), SendOrder{Pass: Final}, countReads(source)
	received := receiving(t, l, p, Order{Pass: Final})

	wantInterrupted(t, Send(t.Context(), address, other, receiver.Fingerprint(), p.source, order), ErrWrongKey)
	wantInterrupted(t, Send(t.Context(), address, sender, other.Fingerprint(), p.source, order), ErrWrongKey)
	old, err := sender.config(receiver.Fingerprint())
	must(t, err)
	old.MinVersion, old.MaxVersion = tls.VersionTLS12, tls.VersionTLS12
	if _, err := tls.Dial("tcp", address, old); err == nil {
		t.Error("TLS 1.2 was accepted")
	}
	want(t, "bytes read and written", reads.Load()+spare.Written(), 0)

	for range 2 * maxStrangers {
		idle, err := net.Dial("tcp", address)
		must(t, err)
		defer idle.Close()
	}
	must(t, errors.Join(Send(t.Context(), address, sender, receiver.Fingerprint(), p.source, order), received()))
	wantBytes(t, spare.Contents(t), source.Contents(t))

	must(t, l.Close())
	wantInterrupted(t, Send(t.Context(), address, sender, receiver.Fingerprint(), p.source, order), ErrInterrupted)
	wantInterrupted(t, receiving(t, l, p, Order{Pass: Final})(), net.ErrClosed)
}

func TestSenderAtAnotherPassIsRefused(t *testing.T) {
	p, receiver, sender := openPair(t, filesystem(t, "ext4"), filesystem(t, "ext4")), newKey(t), newKey(t)
	l := listen(t, receiver, sender.Fingerprint())
	received := receiving(t, l, p, Order{Pass: Final})
	wantInterrupted(t, Send(t.Context(), l.Addr().String(), sender, receiver.Fingerprint(), p.source, SendOrder{Pass: Warm}), ErrOtherPass)
	wantInterrupted(t, received(), ErrOtherPass)
}

// breakingAfter is a route whose connection carries only so many of the sender's bytes.
func breakingAfter(limit int64) route {
	return func(ctx context.Context, t testing.TB, p pair, o Order) (Result, error) {
		near, far := net.Pipe()
		var sender sync.WaitGroup
		defer sender.Wait()
		sender.Go(func() {
			if err := send(ctx, far, p.source, SendOrder{Pass: o.Pass}); err != nil && !Interrupted(err) {
				t.Errorf("the sender ended with %v", err)
			}
		})
		return receive(ctx, &cutConn{near, limit}, p.spare, o)
	}
}

type cutConn struct {
	net.Conn
	left int64
}

func (c *cutConn) Read(buf []byte) (int, error) {
	if c.left <= 0 {
		return 0, errors.Join(io.ErrUnexpectedEOF, c.Close())
	}
	n, err := c.Conn.Read(buf[:min(int64(len(buf)), c.left)])
	c.left -= int64(n)
	return n, err
}

func TestZerosAreNotSent(t *testing.T) {
	source, spare := testdisk.New(t, 16*mib), testdisk.New(t, 16*mib).Filled(t)
	scribble(t, source.Path, Range{mib, mib + 1})
	breakingAfter(stripe+page).succeeds(t, openPair(t, source.Path, spare.Path), Order{Pass: Final})
	wantBytes(t, spare.Contents(t), source.Contents(t))
}

func TestCopyGoesOnAfterItsConnectionBreaksAnywhere(t *testing.T) {
	set(t, &batchSize, mib)
	source, spare := noisy(t, 8*mib), testdisk.New(t, 8*mib)
	from, to := filesystem(t, "ext4"), filesystem(t, "ext4")
	shell(t, from, everyKindOfFile+"rm sparse")
	for _, p := range []pair{openPair(t, source.Path, spare.Path), openPair(t, from, to)} {
		order := saving(t, &Order{Pass: Final, SpareIsZero: true})
		for limit := int64(1); ; limit = limit*2 + 1 {
			if _, err := breakingAfter(limit)(t.Context(), t, p, *order); !Interrupted(err) {
				must(t, err)
				break
			}
		}
	}
	wantBytes(t, spare.Contents(t), source.Contents(t))
	wantSameTree(t, from, to)
}
