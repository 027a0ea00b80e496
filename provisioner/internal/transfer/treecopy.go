package transfer

import (
	"context"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner/medium"
	"github.com/diskwarden/diskwarden/discovery"
)

// treeCopy fills a mounted spare. rsync moves the files, and is not believed:
//
//	Warm:  rsync, then stamp the files that read back equal.
//	Final: remove the files that rsync would wrongly keep, rsync, then prove every name.
//
// Each comparison reads only the files that lack their stamp.
type treeCopy struct {
	wire     *wire
	order    Order
	from     greeting
	jail     *jail
	examiner examiner
	// leftOut is what rsync said, if it gave up on some files.
	leftOut string

	mu   sync.Mutex
	step Step
	done int64
}

func fillTree(ctx context.Context, w *wire, from greeting, spare *discovery.Opened, o Order) (Report, error) {
	j, err := newJail(spare.Fd(), o.SpareDir, forWriting)
	if err != nil {
		return Report{}, err
	}
	defer j.close()
	memory, release, err := medium.Buffers(readAhead*pieceSize, true)
	if err != nil {
		return Report{}, err
	}
	defer release()
	t := &treeCopy{wire: w, order: o, from: from, jail: j}
	t.examiner = examiner{memory: memory, fromMedium: true, admit: func(ctx context.Context, bytes int64) error {
		t.advanceOneSide(bytes)
		return o.Limiter.Wait(ctx, bytes)
	}}
	return t.run(ctx)
}

func (t *treeCopy) run(ctx context.Context) (report Report, err error) {
	last := toStamp
	if t.order.Pass == Final {
		last = toProve
		if _, err := t.compare(ctx, StepComparing, toPrune); err != nil {
			return report, err
		}
	}
	t.begin(StepCopying)
	args := rsyncClient(t.order.Pass, t.from.HidesLostAndFound, t.order.SpareDir == "")
	if t.leftOut, err = runRsync(ctx, t.jail, t.wire, args, t.order.Limiter, t.advance); err != nil {
		return report, err
	}
	copied := t.done
	if report, err = t.compare(ctx, StepVerifying, last); err != nil {
		return report, err
	}
	report.BytesCopied = copied
	return report, t.flush()
}

func (t *treeCopy) compare(ctx context.Context, step Step, purpose purpose) (Report, error) {
	t.begin(step)
	if err := t.flush(); err != nil {
		return Report{}, err
	}
	c := &comparison{treeCopy: t, purpose: purpose}
	err := c.directory(ctx, t.jail.top, nil)
	return c.report, err
}

func (t *treeCopy) flush() error {
	if err := unix.Syncfs(t.jail.top); err != nil {
		return spareFault(err)
	}
	return nil
}

func (t *treeCopy) begin(step Step) {
	t.step, t.done = step, 0
	t.advance(0)
}

func (t *treeCopy) advance(bytes int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.done += bytes
	t.order.tell(t.step, t.done, t.from.Used)
}

// advanceOneSide counts half of what both sides read, so that the slower one still shows progress.
func (t *treeCopy) advanceOneSide(bytes int64) { t.advance(bytes - bytes/2) }
