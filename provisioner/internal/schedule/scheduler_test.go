package schedule

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

func disk(serial string) discovery.Identity {
	return discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{Model: "m", Serial: serial}}}
}

// newScheduler runs one job at a time, on the clock of a synctest bubble.
func newScheduler(t *testing.T) (*Scheduler, chan marks.Path) {
	woken := make(chan marks.Path, 100)
	s := New(Options{
		Now: time.Now, After: func(d time.Duration, f func()) func() bool { return time.AfterFunc(d, f).Stop },
		Go: func(job func(context.Context)) { go job(t.Context()) }, Wake: func(path marks.Path) { woken <- path },
	})
	s.SetLimits(new(1), 0)
	return s, woken
}

func endlessWipe(serial string) Wipe {
	return Wipe{
		Intent: marks.Intent{ID: "id", PVUID: "uid"}, Volume: disk(serial), Confirmed: time.Now(), Blinded: func() {},
		Run: func(ctx context.Context, _ Meter) error { <-ctx.Done(); return ctx.Err() },
	}
}

func TestWipeStopsByItselfTwentySecondsAfterTheLastLiveRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, woken := newScheduler(t)
		order := endlessWipe("A")
		s.StartWipe("a", order)
		time.Sleep(10 * time.Second)
		order.Confirmed = time.Now()
		time.Sleep(9 * time.Second) // the answer is slow, and says nothing of this time
		s.ConfirmWipe("a", order)
		<-woken
		seen := s.WipeOf("a", "uid", &order.Intent, order.Volume)
		if unconfirmed := time.Since(order.Confirmed); unconfirmed != 20*time.Second || seen.Running || seen.Error != "" {
			t.Errorf("after %s the wipe is %+v", unconfirmed, seen)
		}
	})
}

func TestAWipeWhoseLiveReadTookTooLongIsStoppedBeforeItRuns(t *testing.T) {
	var stopped error
	s := New(Options{
		Now: time.Now, Wake: func(marks.Path) {}, Go: func(job func(context.Context)) { job(t.Context()) },
		After: func(time.Duration, func()) func() bool { return func() bool { return true } }, // a timer that comes late
	})
	s.SetLimits(new(1), 0)
	order := endlessWipe("A")
	order.Confirmed, order.Run = time.Now().Add(-ConfirmationLifetime), func(ctx context.Context, _ Meter) error { stopped = ctx.Err(); return stopped }
	if s.StartWipe("a", order); stopped == nil {
		t.Error("the wipe has run")
	}
}

func startsCheck(s *Scheduler, serial string, depth cleaner.Depth) bool {
	s.StartCheck(marks.Path(serial), Check{Volume: disk(serial), Depth: depth, Run: func(ctx context.Context, _ Meter) (Findings, error) {
		<-ctx.Done()
		return Findings{}, ctx.Err()
	}})
	return s.CheckOf(marks.Path(serial), disk(serial), 0).Running
}

func TestWithNoLimitSetEveryDiskIsReadAtOnceAndEightAreWiped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := newScheduler(t)
		s.SetLimits(nil, 0)
		for i := range 24 {
			order := endlessWipe(fmt.Sprint("wiped", i))
			path := marks.Path(order.Volume.Disk.Serial)
			if s.StartWipe(path, order); s.WipeOf(path, "uid", &order.Intent, order.Volume).Running != (i < 8) {
				t.Errorf("wipe %d: want the first eight to run, and no others", i)
			}
			if !startsCheck(s, fmt.Sprint("read", i), cleaner.Whole) {
				t.Errorf("read %d waits", i)
			}
		}
	})
}

func TestUnderALimitFullChecksAndWipesTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, woken := newScheduler(t)
		check := func(serial string, depth cleaner.Depth) bool { return startsCheck(s, serial, depth) }
		if !check("A", cleaner.Whole) || check("B", cleaner.Whole) || !check("C", cleaner.Sample) {
			t.Fatal("want one full check at a time, and any number of samples")
		}
		order := endlessWipe("D")
		if s.StartWipe("D", order); s.WipeOf("D", "uid", &order.Intent, order.Volume).Queued == "" {
			t.Fatal("a wipe did not wait for the check")
		}
		s.Await("D", order.Volume, &order.Intent)
		s.EndCheck("A")
		for <-woken != "D" {
		}
		if s.StartWipe("D", order); check("B", cleaner.Whole) {
			t.Fatal("a check did not wait for the wipe")
		}
	})
}

func TestHungJobGivesUpItsTurnButNotItsDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := newScheduler(t)
		order := endlessWipe("A")
		order.Run = func(context.Context, Meter) error { <-t.Context().Done(); return nil }
		s.StartWipe("a", order)
		time.Sleep(stallLimit)
		if other, same := s.CheckOf("b", disk("B"), 0).Queued, s.CheckOf("c", disk("A"), 0).Queued; other != "" || same == "" {
			t.Errorf("another disk waits for %q, and the same disk for %q", other, same)
		}
	})
}

// A pause keeps the intent, and only says that its wipe is not wanted now.
func TestWipeThatIsNotWantedStopsThoughItsIntentStands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := newScheduler(t)
		order := endlessWipe("A")
		s.StartWipe("a", order)
		for _, wanted := range []bool{true, false} {
			s.StopWipe("a", "uid", &order.Intent, wanted)
			synctest.Wait()
			if seen := s.WipeOf("a", "uid", &order.Intent, order.Volume); seen.Running != wanted || seen.Error != "" {
				t.Errorf("with wanted %t, the wipe is %+v", wanted, seen)
			}
		}
	})
}

// lineUp starts a wipe at "first", and has the paths wait for its disk.
func lineUp(s *Scheduler, paths ...marks.Path) Wipe {
	order := endlessWipe("A")
	s.StartWipe("first", order)
	for _, path := range paths {
		s.Await(path, order.Volume, &order.Intent)
	}
	return order
}

func wantWoken(t *testing.T, woken chan marks.Path, want ...marks.Path) {
	t.Helper()
	synctest.Wait()
	var got []marks.Path
	for len(woken) > 0 {
		got = append(got, <-woken)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%q were woken, want %q", got, want)
	}
}

func TestTheEndOfAWipeWakesOnlyTheNextInLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, woken := newScheduler(t)
		var paths []marks.Path
		for i := range 50 {
			paths = append(paths, marks.Path(fmt.Sprint(i)))
		}
		order, last := lineUp(s, paths...), marks.Path("first")
		for _, path := range paths {
			s.StopOrphanedWipe(last, nil)
			wantWoken(t, woken, last, path)
			if s.WipeOf("newcomer", "uid", &order.Intent, order.Volume).Queued == "" {
				t.Fatalf("another path could take the turn of %s", path)
			}
			end := s.BeginPass(path)
			s.StartWipe(path, order)
			end()
			last = path
		}
	})
}

func TestATurnGoesOnOnceThePassThatWasWokenForItHasNotUsedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, woken := newScheduler(t)
		lineUp(s, "rescued", "next")
		endOfEarlierPass := s.BeginPass("rescued")
		s.StopOrphanedWipe("first", nil)
		wantWoken(t, woken, "first", "rescued")
		endOfEarlierPass()
		wantWoken(t, woken)
		s.BeginPass("rescued")()
		wantWoken(t, woken, "next")
	})
}

func TestTheTurnOfAHungJobGoesToAnotherDiskAfterAScan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, woken := newScheduler(t)
		order := endlessWipe("A")
		order.Run = func(context.Context, Meter) error { <-t.Context().Done(); return nil }
		s.StartWipe("hung", order)
		s.Await("same", disk("A"), &order.Intent)
		s.Await("other", disk("B"), &order.Intent)
		wantWoken(t, woken)
		time.Sleep(stallLimit)
		s.SetLimits(new(1), 0)
		wantWoken(t, woken, "other")
	})
}
