package transfer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner/medium"
	"github.com/diskwarden/diskwarden/discovery"
)

const (
	// writers is how many pieces the receiver holds.
	writers = 4
	// maxSkip bounds the jump after an error, which doubles while errors follow one another.
	maxSkip = 1 << 30
)

// batchSize is the most that is copied between two checkpoints. Tests lower it.
var batchSize int64 = 256 << 20

// blockCopy fills a device, or one damaged file, batch by batch. Each batch is
// flushed, saved and read back while the next is copied.
type blockCopy struct {
	wire   *wire
	order  Order
	source Shape
	spare  medium.Medium
	// grain is the unit of careful reads: whole pages, and whole sectors of both sides.
	grain int64
	// resumed says that an earlier attempt may have written beyond its checkpoint.
	resumed  bool
	state    Checkpoint
	skip     int64
	free     chan []byte
	verified int64
	// callbacks keeps Save and Progress apart.
	callbacks sync.Mutex
}

// batch is what one request has brought.
type batch struct {
	check medium.Spans
	sum   digest
	after Checkpoint
}

func fillDevice(ctx context.Context, w *wire, from greeting, spare *discovery.Opened, o Order) (Report, error) {
	m, err := medium.OfDevice(spare.Fd())
	if err != nil {
		return Report{}, spareFault(err)
	}
	sane := isSector(from.Shape.Sector) && from.Shape.Size > 0 && from.Shape.Size <= m.Size
	if !sane {
		return Report{}, fmt.Errorf("%w: a device of %d bytes in sectors of %d", ErrProtocol, from.Shape.Size, from.Shape.Sector)
	}
	return copyBlocks(ctx, w, from, m, o)
}

func copyBlocks(ctx context.Context, w *wire, from greeting, spare medium.Medium, o Order) (Report, error) {
	spare.Admit = o.Limiter.Wait
	c := &blockCopy{wire: w, order: o, source: from.Shape, spare: spare, grain: max(page, from.Shape.Sector, spare.Block)}
	c.resume(fmt.Sprintf("%d/%x/%d/%d", wireVersion, from.Identity, c.source.Size, c.grain), from.Written)
	inherited := batch{check: c.state.done(), sum: c.state.Sum}
	// Saved before the first write, so that a later attempt knows of this one.
	if err := c.save(c.state.clone()); err != nil {
		return Report{}, err
	}
	if err := c.copyAll(ctx); err != nil {
		return Report{}, err
	}
	willFail := c.state.Lost.Count > 0 && !o.AllowUnreadable
	if left := inherited.check.Bytes(); left > 0 && !willFail {
		if err := c.verify(ctx, inherited, func(read int64) { c.tell(StepVerifying, c.source.Size-max(left-read, 0)) }); err != nil {
			return Report{}, err
		}
	}
	return Report{BytesCopied: c.state.Copied, BytesVerified: c.verified, Unreadable: c.state.Lost}, nil
}

func (c *blockCopy) resume(recipe string, written discovery.Written) {
	saved := c.order.Resume
	c.state, c.resumed = Checkpoint{Recipe: recipe}, saved.Recipe != ""
	sameSource := saved.Recipe == recipe && !written.MovedSince(saved.Written)
	if sameSource && saved.sound(c.source.Size, c.grain) {
		c.state = saved.clone()
	} else if c.resumed {
		c.state.Dirty = true
	}
	c.state.Written = written
	c.order.SpareIsZero = c.order.SpareIsZero && !c.state.Dirty
}

func (c *blockCopy) save(state Checkpoint) error {
	if c.order.Save == nil {
		return nil
	}
	c.callbacks.Lock()
	defer c.callbacks.Unlock()
	if err := c.order.Save(state); err != nil {
		return fmt.Errorf("%w: cannot save its progress: %w", ErrInterrupted, err)
	}
	return nil
}

func (c *blockCopy) tell(step Step, done int64) {
	c.callbacks.Lock()
	defer c.callbacks.Unlock()
	c.order.tell(step, done, c.source.Size)
}

func (c *blockCopy) copyAll(ctx context.Context) error {
	memory, release, err := medium.Buffers(writers*pieceSize, true)
	if err != nil {
		return err
	}
	defer release()
	c.free = make(chan []byte, writers)
	for buf := range slices.Chunk(memory, pieceSize) {
		c.free <- buf
	}
	batches := make(chan batch)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		for b := range batches {
			if err := c.settle(ctx, b); err != nil {
				return err
			}
		}
		return nil
	})
	group.Go(func() error {
		defer close(batches)
		for t, ok := c.state.next(c.source.Size); ok; t, ok = c.state.next(c.source.Size) {
			b, err := c.copyBatch(ctx, t)
			if err != nil {
				return err
			}
			select {
			case batches <- b:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		return nil
	})
	return group.Wait()
}

// copyBatch returns when none of its writes is in flight.
func (c *blockCopy) copyBatch(ctx context.Context, t task) (b batch, err error) {
	asked := Range{t.From, min(t.To, t.From+batchSize)}
	if err := c.wire.send(request{Verb: verbRead, Range: asked, Grain: c.grain, Careful: t.careful}); err != nil {
		return b, err
	}
	step, before := StepCopying, c.state.done().Bytes()
	if t.careful {
		step = StepRescuing
	}
	writes, ctx := errgroup.WithContext(ctx)
	for at := t.From; ; {
		buf := <-c.free
		p, err := c.receivePiece(Range{at, asked.To}, t.careful, buf)
		if err == nil {
			err = context.Cause(ctx)
		}
		if err == nil && p.Length == 0 {
			err = c.endBatch(t, at, p.Failed)
		}
		if err != nil || p.Length == 0 {
			c.free <- buf
			if failed := writes.Wait(); failed != nil {
				return b, failed
			}
			b.after = c.state.clone()
			return b, err
		}
		from, runs := at, c.account(&b, p, at)
		writes.Go(func() error {
			defer func() { c.free <- buf }()
			return c.write(ctx, buf, from, runs)
		})
		at += p.Length
		c.tell(step, before+at-t.From)
	}
}

// fits reports whether a sender that keeps to the protocol could have sent p for what is left.
func (c *blockCopy) fits(p piece, left Range, careful bool) bool {
	size := min(pieceSize, left.length())
	if careful {
		size = min(c.grain, left.length())
	}
	if p.Length == 0 {
		return p.Failed == 0 || p.Failed == size && !careful
	}
	last := int64(-1)
	for _, sector := range p.Lost {
		if !careful || sector <= last || sector > (size-1)/c.source.Sector {
			return false
		}
		last = sector
	}
	return p.Length == size
}

// receivePiece leaves the piece in buf, with zeros up to the spare's next sector.
func (c *blockCopy) receivePiece(left Range, careful bool, buf []byte) (p piece, err error) {
	if err := c.wire.receive(&p); err != nil {
		return p, err
	}
	if !c.fits(p, left, careful) {
		return p, fmt.Errorf("%w: %d bytes for %s", ErrProtocol, p.Length, left)
	}
	if c.leavesOut(p) {
		return p, nil
	}
	p.data = buf[:roundUp(p.Length, c.spare.Block)]
	var filled int64
	for run := range p.runs() {
		clear(p.data[filled:run.From])
		data, err := c.wire.read(frameData, p.data[run.From:run.To])
		if err != nil {
			return p, err
		}
		if int64(len(data)) != run.length() {
			return p, fmt.Errorf("%w: %d bytes in place of %d", ErrProtocol, len(data), run.length())
		}
		filled = run.To
	}
	clear(p.data[filled:])
	return p, nil
}

// leavesOut reports whether the spare holds all of the piece already.
func (c *blockCopy) leavesOut(p piece) bool { return c.skipsZeros(p) && p.Filled == 0 }

// skipsZeros does not hold for a lost sector, which an earlier attempt may have read and written.
func (c *blockCopy) skipsZeros(p piece) bool { return c.order.SpareIsZero && len(p.Lost) == 0 }

// account enters the piece in the batch and the state, and gives the parts of it to write.
func (c *blockCopy) account(b *batch, p piece, at int64) []Range {
	if c.resumed || !c.leavesOut(p) {
		b.check = append(b.check, Range{at, at + p.Length}.span())
	}
	for _, i := range p.Lost {
		from := at + i*c.source.Sector
		c.state.lose(Range{from, min(from+c.source.Sector, c.source.Size)})
	}
	runs := []Range{{0, p.Length}}
	if c.skipsZeros(p) {
		runs = slices.Collect(p.runs())
	}
	for _, run := range runs {
		sum := digestOf(p.data[run.From:run.To], at+run.From)
		b.sum, c.state.Sum, c.state.Copied = b.sum+sum, c.state.Sum+sum, c.state.Copied+run.length()
	}
	return runs
}

func (c *blockCopy) endBatch(t task, reached, failed int64) error {
	switch {
	case reached == t.From && failed == 0:
		return fmt.Errorf("%w: an empty answer", ErrProtocol)
	case failed == 0:
		c.skip = 0
	case reached > t.From:
		c.skip = pieceSize
	default:
		c.skip = min(max(2*c.skip, pieceSize), maxSkip)
	}
	c.state.advance(t, reached, reached+failed, min(reached+failed+c.skip, t.To))
	return nil
}

func (c *blockCopy) write(ctx context.Context, buf []byte, at int64, runs []Range) error {
	for _, run := range runs {
		if err := c.order.Limiter.Wait(ctx, run.length()); err != nil {
			return err
		}
		if err := c.spare.WriteAt(buf[run.From:roundUp(run.To, c.spare.Block)], at+run.From); err != nil {
			return spareFault(err)
		}
	}
	return nil
}

// settle can save before it verifies, since a resumed copy reads everything back again.
func (c *blockCopy) settle(ctx context.Context, b batch) error {
	if err := c.spare.Flush(); err != nil {
		return spareFault(err)
	}
	if err := c.save(b.after); err != nil {
		return err
	}
	return c.verify(ctx, b, func(int64) {}) // the next batch shows the progress
}

func (c *blockCopy) verify(ctx context.Context, b batch, progress func(read int64)) error {
	var (
		mu   sync.Mutex
		sum  digest
		read int64
	)
	err := c.spare.Read(ctx, medium.Split(c.spare.Union(b.check).All(), pieceSize), func(at int64, data []byte) error {
		piece := digestOf(data, at)
		mu.Lock()
		defer mu.Unlock()
		sum, read = sum+piece, read+int64(len(data))
		progress(read)
		return nil
	})
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return spareFault(err)
	case sum != b.sum:
		return fmt.Errorf("%w: it differs within %s", ErrNotVerified, Range{b.check[0].Offset, b.check[len(b.check)-1].End()})
	}
	c.verified += b.check.Bytes()
	return nil
}

func spareFault(err error) error {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return fmt.Errorf("%w: %w", ErrSpareFull, err)
	}
	return fmt.Errorf("%w: %w", ErrSpareFailed, err)
}
