package copier

import (
	"context"
	"errors"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/transfer"
)

// Within one node the source's end hands its opened volume to the spare's. So each PV still
// allows its own end, and either can stop the copy.

type offer struct {
	order  marks.CopyOrder
	source *discovery.Opened
	asked  transfer.SendOrder
	// stands ends when the source's end is stopped, which then waits for the answer.
	stands context.Context
	answer chan<- error
}

var errOtherOrder = errors.New("the two ends are at different steps")

func (c *Copier) offersOf(source marks.CopyEnd) chan offer {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.offers[source.Name] == nil {
		c.offers[source.Name] = make(chan offer)
	}
	return c.offers[source.Name]
}

func (c *Copier) offer(ctx context.Context, end End, source *discovery.Opened, asked transfer.SendOrder) error {
	answer := make(chan error)
	select {
	case c.offersOf(end.Order.Source) <- offer{end.Order, source, asked, ctx, answer}:
		return <-answer
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Copier) take(ctx context.Context, end End, spare *discovery.Opened, order transfer.Order) (result transfer.Result, err error) {
	var offered offer
	select {
	case offered = <-c.offersOf(end.Order.Source):
	case <-ctx.Done():
		return result, interrupted(ctx.Err())
	}
	defer func() { offered.answer <- err }()
	if offered.order != end.Order {
		return result, interrupted(errOtherOrder)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(offered.stands, stop)()
	order.SourceDir, order.SourceEpoch = offered.asked.SourceDir, offered.asked.SourceEpoch
	return transfer.Local(ctx, offered.source, spare, order)
}
