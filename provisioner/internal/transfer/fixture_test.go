package transfer

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

const mib = testdisk.MiB

var must = testdisk.Must

func TestMain(m *testing.M) { testdisk.Main(m) }

// set changes a variable until the test ends.
func set[T any](t testing.TB, variable *T, value T) {
	before := *variable
	*variable = value
	t.Cleanup(func() { *variable = before })
}

func open(t testing.TB, path string, access discovery.Access) *discovery.Opened {
	t.Helper()
	volume, err := discovery.Local().Volume(path)
	must(t, err)
	opened, err := discovery.Local().Open(path, volume.Identity, access)
	must(t, err)
	t.Cleanup(func() { _ = opened.Close() })
	return opened
}

// pair is a source and a spare, opened until the test ends.
type pair struct{ source, spare *discovery.Opened }

func openPair(t testing.TB, source, spare string) pair {
	t.Helper()
	return pair{open(t, source, discovery.Peek), open(t, spare, discovery.Erase)}
}

// route is a way from a source to a spare.
type route func(context.Context, testing.TB, pair, Order) (Result, error)

func locally(ctx context.Context, _ testing.TB, p pair, o Order) (Result, error) {
	return Local(ctx, p.source, p.spare, o)
}

func newKey(t testing.TB) Key {
	t.Helper()
	key, err := NewKey()
	must(t, err)
	return key
}

func listen(t testing.TB, key Key, peer Fingerprint) *Listener {
	t.Helper()
	l, err := Listen("127.0.0.1:0", key, peer)
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// overTLS also checks that the sender comes to the receiver's verdict.
func overTLS(ctx context.Context, t testing.TB, p pair, o Order) (Result, error) {
	t.Helper()
	ours, theirs := newKey(t), newKey(t)
	l := listen(t, ours, theirs.Fingerprint())
	sent := make(chan error)
	go func() {
		sent <- Send(ctx, l.Addr().String(), theirs, ours.Fingerprint(), p.source, SendOrder{o.Pass, o.SourceDir, o.SourceEpoch, o.Limiter})
	}()
	result, err := l.Receive(ctx, p.spare, o)
	sendErr := <-sent
	for _, cause := range causes {
		if ctx.Err() == nil && errors.Is(err, cause) != errors.Is(sendErr, cause) {
			t.Errorf("the receiver ended with %v, and the sender with %v", err, sendErr)
		}
	}
	return result, err
}

func onBothRoutes(t *testing.T, test func(*testing.T, route)) {
	t.Run("locally", func(t *testing.T) { test(t, locally) })
	t.Run("over TLS", func(t *testing.T) { test(t, overTLS) })
}

func (r route) succeeds(t testing.TB, p pair, o Order) Report {
	t.Helper()
	result, err := r(t.Context(), t, p, o)
	must(t, err)
	want(t, "Verified", result.Verified(), o.Pass == Final)
	return result.Report()
}

// fails expects a failure for good.
func (r route) fails(t testing.TB, p pair, o Order, cause error, text string) error {
	t.Helper()
	result, err := r(t.Context(), t, p, o)
	if err == nil || Interrupted(err) || cause != nil && !errors.Is(err, cause) || !strings.Contains(err.Error(), text) {
		t.Fatalf("error is %v, want %v with %q", err, cause, text)
	}
	want(t, "Verified", result.Verified(), false)
	return err
}

func want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %+v, want %+v", what, got, want)
	}
}

func shell(t testing.TB, dir, script string) string {
	t.Helper()
	return testdisk.Run(t, dir, "bash", "-ec", script)
}
