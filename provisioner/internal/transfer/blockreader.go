package transfer

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/cleaner/medium"
)

const (
	// pieceSize is one large read, and readAhead how many of them the sender holds.
	pieceSize = 1 << 20
	readAhead = 2
	// stripe is the unit in which zeros are left out, and the largest sector.
	stripe = 64 << 10
	// streamFor ends an answer early, so that a slow source has checkpoints too.
	streamFor = 5 * time.Second
)

// piece is the next bytes of the range that was asked for. Its filled stripes
// follow, a frame for each run. An empty piece ends the answer.
type piece struct {
	Length int64 `json:",omitempty"`
	// Filled has a bit for each stripe that is not all zeros.
	Filled uint16 `json:",omitempty"`
	// Lost has the indexes of the sectors that a careful read has replaced by zeros.
	Lost []int64 `json:",omitempty"`
	// Failed is the length of the large read whose failure has ended the answer.
	Failed int64 `json:",omitempty"`

	data []byte
}

// runs yields the piece's filled parts.
func (p piece) runs() iter.Seq[Range] {
	filled := func(at int64) bool { return at < p.Length && p.Filled>>(at/stripe)&1 == 1 }
	return func(yield func(Range) bool) {
		for from := int64(0); from < p.Length; from += stripe {
			to := from
			for filled(to) {
				to += stripe
			}
			if to > from && !yield(Range{from, min(to, p.Length)}) {
				return
			}
			from = to
		}
	}
}

// blockReader reads a device, or one damaged file. It has one request in
// flight, so that nothing is read beyond an error.
type blockReader struct {
	medium  medium.Medium
	isFile  bool
	memory  []byte
	limiter *cleaner.Limiter
	// good is a place that has been read, or 0.
	good int64
}

func (b *blockReader) canRead(r request) bool {
	inside := 0 <= r.Range.From && r.Range.From < r.Range.To && r.Range.To <= b.medium.Size
	return inside && isSector(r.Grain) && r.Grain >= b.medium.Block
}

func isSector(size int64) bool { return size >= 512 && stripe%size == 0 }

// stream answers verbRead, up to the first trouble.
func (b *blockReader) stream(ctx context.Context, w *wire, r request) error {
	if !b.canRead(r) {
		return fmt.Errorf("%w: it asked for %s", ErrProtocol, r.Range)
	}
	// Unbuffered, so a buffer is free again once the piece after it was taken.
	pieces := make(chan piece)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(pieces)
		return b.produce(ctx, r, pieces)
	})
	group.Go(func() error {
		for p := range pieces {
			if err := sendPiece(w, p); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

func sendPiece(w *wire, p piece) error {
	for i, at := 0, int64(0); at < p.Length; i, at = i+1, at+stripe {
		// Data mostly shows at once, which saves the count.
		if part := p.data[at:min(at+stripe, p.Length)]; part[0] != 0 || !medium.Blank(part) {
			p.Filled |= 1 << i
		}
	}
	if err := w.send(p); err != nil {
		return err
	}
	for run := range p.runs() {
		if err := w.write(frameData, p.data[run.From:run.To]); err != nil {
			return err
		}
	}
	return nil
}

func (b *blockReader) produce(ctx context.Context, r request, pieces chan<- piece) error {
	size := int64(pieceSize)
	if r.Careful {
		size = r.Grain
	}
	began, troubled := time.Now(), false
	for turn, at := 0, r.Range.From; ; turn++ {
		var p piece
		if at < r.Range.To && !troubled {
			var err error
			if p, err = b.read(ctx, b.memory[turn%readAhead*pieceSize:][:min(size, r.Range.To-at)], at, r.Careful); err != nil {
				return err
			}
		}
		select {
		case pieces <- p:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if p.Length == 0 {
			return nil
		}
		at, troubled = at+p.Length, len(p.Lost) > 0 || time.Since(began) > streamFor
	}
}

// read tries a bad sector once in a large read, and at most twice in a careful one.
func (b *blockReader) read(ctx context.Context, buf []byte, at int64, careful bool) (piece, error) {
	p := piece{Length: int64(len(buf)), data: buf}
	ok, err := b.try(ctx, buf, at)
	if ok || err != nil {
		return p, err
	}
	if !careful {
		return piece{Failed: p.Length}, b.stillAnswers(ctx, buf, at)
	}
	sectors := slices.Collect(slices.Chunk(buf, int(b.medium.Block)))
	for i, sector := range sectors {
		if len(sectors) > 1 {
			if ok, err = b.try(ctx, sector, at+int64(i)*b.medium.Block); err != nil {
				return p, err
			}
		}
		if !ok {
			clear(sector)
			p.Lost = append(p.Lost, int64(i))
		}
	}
	// A grain leaves the rest of its buffer free.
	return p, b.stillAnswers(ctx, buf[stripe:2*stripe], at)
}

// try reports whether the place could be read. An error is not the medium's fault.
func (b *blockReader) try(ctx context.Context, buf []byte, at int64) (ok bool, err error) {
	if err := b.limiter.Wait(ctx, int64(len(buf))); err != nil {
		return false, err
	}
	if b.isFile {
		_, err = readFile(b.medium.Fd, buf[:roundUp(int64(len(buf)), b.medium.Block)], at, b.medium.Size)
	} else {
		err = b.medium.ReadAt(buf, at)
	}
	switch {
	case err == nil:
		b.good = at
	case !isDamage(err):
		return false, fmt.Errorf("%w: %w", ErrSourceDead, err)
	}
	return err == nil, nil
}

// isDamage tells the ways in which the block layer and filesystems report a bad place.
func isDamage(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return slices.Contains([]unix.Errno{unix.EIO, unix.ENODATA, unix.EILSEQ, unix.ETIMEDOUT, unix.EREMOTEIO, unix.EBADMSG, unix.EUCLEAN}, errno)
}

// stillAnswers tells a bad place from a device that has dropped out, whose
// every sector would else be given up. A file may well be lost as a whole.
func (b *blockReader) stillAnswers(ctx context.Context, scratch []byte, failed int64) error {
	const elsewhere = 16
	if b.isFile {
		return nil
	}
	var places []int64
	if b.good != 0 {
		places = append(places, b.good)
	}
	for _, s := range slices.Backward(b.medium.Spread("", elsewhere)) {
		places = append(places, s.Offset)
	}
	for _, at := range places {
		if ok, err := b.try(ctx, scratch[:b.medium.Block], at); ok || err != nil {
			return err
		}
	}
	return fmt.Errorf("%w: it failed at byte %d, and at %d places across it; see dmesg on its node", ErrSourceDead, failed, len(places))
}
