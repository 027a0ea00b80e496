package transfer

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

// scribble writes noise, so that no place can pass for another.
func scribble(t testing.TB, path string, ranges ...Range) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	must(t, err)
	defer f.Close()
	noise := make([]byte, mib)
	for _, r := range ranges {
		for at := r.From; at < r.To; at += mib {
			_, _ = rand.Read(noise)
			_, err := f.WriteAt(noise[:min(mib, r.To-at)], at)
			must(t, err)
		}
	}
	must(t, f.Sync())
}

func wantBytes(t testing.TB, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got[:len(want)], want) {
		t.Error("the spare does not hold the source's bytes")
	}
}

func TestDeviceIsCopiedOverNoise(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, copies route) {
		for _, c := range []struct {
			size   int64
			sector int
		}{{5*mib + 512, 512}, {5*mib + 4096, 4096}} {
			source, spare := testdisk.NewWithBlock(t, c.size, c.sector), testdisk.NewWithBlock(t, 8*mib, c.sector).Filled(t)
			scribble(t, source.Path, Range{100, mib + 7}, Range{4*mib + stripe, c.size})
			report := copies.succeeds(t, openPair(t, source.Path, spare.Path), Order{Pass: Final})
			wantBytes(t, spare.Contents(t), source.Contents(t))
			want(t, "BytesCopied", report.BytesCopied, c.size)
			want(t, "BytesVerified", report.BytesVerified, c.size)
		}
	})
}

// noisy is a disk full of noise that can be told to fail.
func noisy(t testing.TB, size int64) testdisk.Faulty {
	t.Helper()
	d := testdisk.NewFaulty(t, size, testdisk.Faults{})
	scribble(t, d.Path, Range{0, size})
	return d
}

// damage makes places unreadable, and records every read.
type damage struct {
	places []Range
	mu     sync.Mutex
	reads  []Range
}

func (d *damage) meets(read Range) bool {
	return slices.ContainsFunc(d.places, func(bad Range) bool { return read.From < bad.To && bad.From < read.To })
}

func (d *damage) read(r testdisk.Range) syscall.Errno {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.reads = append(d.reads, Range(r)); d.meets(Range(r)) {
		return syscall.EIO
	}
	return 0
}

// mostReads is how often the worst-treated bad sector was read.
func (d *damage) mostReads() (most int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, bad := range d.places {
		for at := bad.From; at < bad.To; at += 512 {
			misses := func(r Range) bool { return at < r.From || at >= r.To }
			most = max(most, len(slices.DeleteFunc(slices.Clone(d.reads), misses)))
		}
	}
	return most
}

func (d *damage) without(data []byte) []byte {
	for _, bad := range d.places {
		clear(data[bad.From:bad.To])
	}
	return data
}

func damaged(disk testdisk.Faulty, places ...Range) *damage {
	d := &damage{places: places}
	disk.Set(testdisk.Faults{Read: d.read})
	return d
}

// saving makes the order keep its checkpoints in itself, by way of JSON.
func saving(t testing.TB, o *Order) *Order {
	o.Save = func(c Checkpoint) error {
		text, err := json.Marshal(c)
		if len(text) > 12<<10 {
			t.Errorf("a checkpoint has %d bytes", len(text))
		}
		o.Resume = Checkpoint{}
		return errors.Join(err, json.Unmarshal(text, &o.Resume))
	}
	return o
}

func TestZerosAreNotWrittenToASpareOfZeros(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, copies route) {
		source, spare := testdisk.New(t, 16*mib), testdisk.NewFaulty(t, 16*mib, testdisk.Faults{})
		scribble(t, source.Path, Range{stripe - 1, stripe}, Range{3 * stripe, 5 * stripe}, Range{9 * mib, 11 * mib})
		report := copies.succeeds(t, openPair(t, source.Path, spare.Path), Order{Pass: Final, SpareIsZero: true})
		wantBytes(t, spare.Contents(t), source.Contents(t))
		want(t, "bytes written", spare.Written(), 2*mib+3*stripe)
		want(t, "BytesCopied", report.BytesCopied, 2*mib+3*stripe)
	})
}

func TestBadSectorsAreReadLastAndSeldomAndReportedExactly(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, copies route) {
		const size = 16 * mib
		source, spare := noisy(t, size), testdisk.NewWithBlock(t, size, 512).Filled(t)
		bad := damaged(source, Range{0, 512}, Range{mib + 512, mib + 1536}, Range{5*mib - 8192, 5*mib + 512}, Range{size - 512, size})
		p, order := openPair(t, source.Path, spare.Path), saving(t, &Order{Pass: Final})

		err := copies.fails(t, p, *order, ErrUnreadable, "10752 bytes in 4 places: bytes 0-511, bytes 1049088-1050111")
		unreadable, _ := errors.AsType[*UnreadableError](err)
		want(t, "the difference in places", cmp.Diff(bad.places, unreadable.Unreadable.Ranges), "")
		firstCareful := slices.IndexFunc(bad.reads, func(r Range) bool { return r.length() == page })
		isLarge := func(r Range) bool { return r.length() > page }
		want(t, "whether a large read follows a careful one", slices.ContainsFunc(bad.reads[firstCareful:], isLarge), false)

		order.AllowUnreadable = true
		report := copies.succeeds(t, p, *order)
		want(t, "the difference in losses", cmp.Diff(unreadable.Unreadable, report.Unreadable), "")
		want(t, "reads of one bad sector", bad.mostReads(), 3)
		want(t, "BytesVerified", report.BytesVerified, size)
		wantBytes(t, spare.Contents(t), bad.without(source.Contents(t)))
	})
}

func TestDeviceThatIsPausedAtEveryCheckpointEndsEqual(t *testing.T) {
	set(t, &batchSize, 2*mib)
	onBothRoutes(t, func(t *testing.T, copies route) {
		source, spare := noisy(t, 12*mib), testdisk.New(t, 12*mib)
		bad := damaged(source, Range{3 * mib, 3*mib + 3*page}, Range{4*mib + 512, 4*mib + 1024})
		p, order := openPair(t, source.Path, spare.Path), saving(t, &Order{Pass: Final, SpareIsZero: true, AllowUnreadable: true})
		pauses := 0
		for ; ; pauses++ {
			ctx, pause := context.WithCancel(t.Context())
			attempt := *order
			attempt.Save = func(c Checkpoint) error {
				if !cmp.Equal(c, order.Resume) {
					pause()
				}
				return order.Save(c)
			}
			result, err := copies(ctx, t, p, attempt)
			if pause(); !Interrupted(err) {
				must(t, err)
				want(t, "BytesVerified", result.Report().BytesVerified, 12*mib)
				want(t, "what was lost", result.Report().Unreadable.Bytes, 3*page+512)
				break
			}
		}
		// What was in flight at a pause is read again.
		if pauses < 6 || bad.mostReads() > 6 {
			t.Errorf("in %d pauses one bad sector was read %d times", pauses, bad.mostReads())
		}
		wantBytes(t, spare.Contents(t), bad.without(source.Contents(t)))
	})
}

func TestResumedCopyShowsProgressWhileItReadsBack(t *testing.T) {
	source, spare := noisy(t, 4*pieceSize), testdisk.New(t, 4*pieceSize)
	p, order := openPair(t, source.Path, spare.Path), saving(t, &Order{Pass: Final, SpareIsZero: true})
	route(locally).succeeds(t, p, *order)
	var pieces []int64
	order.Progress = func(p Progress) { pieces = append(pieces, p.Done/pieceSize) }
	route(locally).succeeds(t, p, *order)
	want(t, "the pieces that it told of", fmt.Sprint(pieces), "[1 2 3 4]")
}

func TestResumedCopyDoesNotBelieveItsCheckpoint(t *testing.T) {
	source, spare := noisy(t, 4*mib), testdisk.New(t, 4*mib)
	p, order := openPair(t, source.Path, spare.Path), saving(t, &Order{Pass: Final, SpareIsZero: true})
	route(locally).succeeds(t, p, *order)
	spare.Plant(t, mib, 16)
	_ = route(locally).fails(t, p, *order, ErrNotVerified, "differs within")

	other := testdisk.New(t, 4*mib)
	route(locally).succeeds(t, pair{open(t, other.Path, discovery.Examine), p.spare}, *order)
	wantBytes(t, spare.Contents(t), other.Contents(t))
}

// The checkpoint's own logic, on more bad areas than it can list.
func TestEveryGrainIsCopiedOnceHoweverManyAreBad(t *testing.T) {
	const size, areas = 4000 * mib, 1000
	isBad := func(at int64) bool { return at%(size/areas) == 0 }
	c := &blockCopy{}
	var copied int64
	order := saving(t, &Order{})
	for task, ok := c.state.next(size); ok; task, ok = c.state.next(size) {
		var at, failed int64
		if task.careful {
			c.state.lose(Range{task.From, task.From + 512})
			at = task.From + mib
		} else {
			for at = task.From; at < task.To && !isBad(at); {
				at += mib
			}
			failed = min(mib, task.To-at)
		}
		copied += at - task.From
		must(t, errors.Join(c.endBatch(task, at, failed), order.Save(c.state)))
		if !c.state.sound(size, page) || c.state.done().Bytes() != copied || len(c.state.Gaps) > maxGaps {
			t.Fatalf("after %d bytes the checkpoint is %+v", copied, c.state)
		}
	}
	want(t, "bytes copied", copied, size)
	want(t, "places lost", c.state.Lost.Count, areas)
	want(t, "places listed", len(c.state.Lost.Ranges), maxPlaces)
}

func TestSourceThatDropsOutIsNotTakenForBadSectors(t *testing.T) {
	source, spare := noisy(t, 8*mib), testdisk.New(t, 8*mib)
	var reads atomic.Int64
	source.Set(testdisk.Faults{Read: func(testdisk.Range) syscall.Errno {
		if reads.Add(1) > 3 {
			return syscall.EIO
		}
		return 0
	}})
	p, order := openPair(t, source.Path, spare.Path), saving(t, &Order{Pass: Final, AllowUnreadable: true})
	_ = route(overTLS).fails(t, p, *order, ErrSourceDead, "places across it")
	source.Set(testdisk.Faults{})
	want(t, "places lost", route(overTLS).succeeds(t, p, *order).Unreadable.Count, 0)
	wantBytes(t, spare.Contents(t), source.Contents(t))
}

// hang makes reads wait until the test ends, and cancels the context at the first.
func hang(t testing.TB, d testdisk.Faulty) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	d.Set(testdisk.Faults{Read: func(testdisk.Range) syscall.Errno {
		cancel()
		<-t.Context().Done()
		return 0
	}})
	return ctx
}

func TestHungSourceDoesNotHoldAPause(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, copies route) {
		device := noisy(t, 2*mib)
		mounted, below := onFaulty(t)
		scribble(t, mounted+"/data", Range{0, mib})
		dropCache(t, mounted+"/data")
		for disk, p := range map[testdisk.Faulty]pair{
			device: openPair(t, device.Path, testdisk.New(t, 2*mib).Path),
			below:  openPair(t, mounted, filesystem(t, "ext4")),
		} {
			if _, err := copies(hang(t, disk), t, p, Order{Pass: Final}); !Interrupted(err) || !errors.Is(err, context.Canceled) {
				t.Errorf("error is %v", err)
			}
		}
	})
}

func TestNoWriteOutlivesAPause(t *testing.T) {
	source, spare := noisy(t, 32*mib), testdisk.NewFaulty(t, 32*mib, testdisk.Faults{})
	ctx, pause := context.WithCancel(t.Context())
	defer pause()
	p := openPair(t, source.Path, spare.Path)
	_, err := locally(ctx, t, p, Order{Pass: Final, Progress: func(p Progress) {
		if p.Done > 8*mib {
			pause()
		}
	}})
	want(t, "Interrupted", Interrupted(err), true)
	spare.Written()
	must(t, syscall.Fsync(p.spare.Fd()))
	want(t, "bytes written afterwards", spare.Written(), 0)
}

func TestFaultySpareFailsTheCopy(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, copies route) {
		source, place := noisy(t, 4*mib), testdisk.Range{From: 3 * mib, To: 3*mib + 512}
		for _, c := range []struct {
			faults testdisk.Faults
			cause  error
			text   string
		}{
			{testdisk.Faults{Drops: place}, ErrNotVerified, "differs"},
			{testdisk.Faults{WriteError: place}, ErrSpareFailed, "cannot write"},
			{testdisk.Faults{ReadError: place}, ErrSpareFailed, "cannot read"},
		} {
			_ = copies.fails(t, openPair(t, source.Path, testdisk.NewFaulty(t, 4*mib, c.faults).Path), Order{Pass: Final}, c.cause, c.text)
		}
	})
}

func TestUnfitPairsAreRefusedBeforeAnyWrite(t *testing.T) {
	source, spare, mounted := noisy(t, 2*mib), testdisk.NewFaulty(t, mib, testdisk.Faults{}), filesystem(t, "ext4")
	p, final := openPair(t, source.Path, spare.Path), Order{Pass: Final}
	_ = route(overTLS).fails(t, p, final, ErrTooSmall, "1048576 bytes")
	_ = route(overTLS).fails(t, pair{open(t, mounted, discovery.Peek), p.spare}, final, ErrKindsDiffer, "")
	_ = route(locally).fails(t, p, Order{Pass: Warm}, ErrTooSmall, "")
	_ = route(locally).fails(t, p, Order{}, nil, "no pass")
	_ = route(locally).fails(t, pair{open(t, spare.Path, discovery.Peek), p.spare}, final, nil, "same volume")
	_ = route(locally).fails(t, pair{p.source, open(t, spare.Path, discovery.Peek)}, final, nil, "not opened for writing")
	want(t, "bytes written", spare.Written(), 0)

	native := open(t, testdisk.NewWithBlock(t, 2*mib, 4096).Path, discovery.Erase)
	_ = route(overTLS).fails(t, pair{p.source, native}, Order{Pass: Warm}, ErrSectorsDiffer, "4096")
}

func TestTheWarmPassOfADeviceWritesNothing(t *testing.T) {
	spare := testdisk.NewFaulty(t, 2*mib, testdisk.Faults{})
	route(overTLS).succeeds(t, openPair(t, noisy(t, 2*mib).Path, spare.Path), Order{Pass: Warm})
	want(t, "bytes written", spare.Written(), 0)
}

func TestAWriteToTheSourceIsNeverMissed(t *testing.T) {
	source, spare := testdisk.NewWithBlock(t, 4*mib, 512), testdisk.NewWithBlock(t, 4*mib, 512)
	scribble(t, source.Path, Range{0, 2 * mib})
	zeroFirstMiB := func() {
		device, err := os.OpenFile(source.Path, os.O_WRONLY|os.O_SYNC, 0)
		testdisk.Must(t, err)
		_, err = device.Write(make([]byte, mib))
		testdisk.Must(t, errors.Join(err, device.Close()))
	}
	p, order := openPair(t, source.Path, spare.Path), Order{Pass: Final, SpareIsZero: true}
	var saved Checkpoint
	order.Save = func(c Checkpoint) error {
		if saved = c; c.Offset == 4*mib {
			zeroFirstMiB()
		}
		return nil
	}
	_ = route(locally).fails(t, p, order, ErrSourceWritten, "")

	order.Save, order.Resume = nil, saved
	route(locally).succeeds(t, p, order)
	wantBytes(t, spare.Contents(t), source.Contents(t))
}

func TestDeviceKeepsToTheBandwidthCap(t *testing.T) {
	source, spare, limiter := noisy(t, 16*mib), testdisk.NewFaulty(t, 16*mib, testdisk.Faults{}), cleaner.NewLimiter()
	limiter.SetRate(1)
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err := locally(ctx, t, openPair(t, source.Path, spare.Path), Order{Pass: Final, Limiter: limiter})
	if written := spare.Written(); !Interrupted(err) || written > 2*mib {
		t.Errorf("%d bytes were written, and the error is %v", written, err)
	}
}
