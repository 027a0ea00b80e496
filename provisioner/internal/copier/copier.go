// Package copier runs one agent's ends of copies: it opens the volumes, keeps each copy's key
// in memory, and brings the two ends together, on this node or over the network. Package
// transfer moves the bytes. Whether a volume may be read or written is not decided here.
package copier

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare"
	"github.com/diskwarden/diskwarden/provisioner/internal/transfer"
)

// Copier is safe for concurrent use. It knows PVs by name.
type Copier struct {
	host    discovery.Host
	network Network

	mu     sync.Mutex
	keys   map[string]copyKey
	offers map[string]chan offer
}

// New opens no port.
func New(host discovery.Host, network Network) *Copier {
	return &Copier{host: host, network: network, keys: map[string]copyKey{}, offers: map[string]chan offer{}}
}

// End is the source or the spare, for one pass.
type End struct {
	Order  marks.CopyOrder
	Volume discovery.Volume
	// Door is the directory that its PV names.
	Door     discovery.Door
	SameNode bool
	// Peer is the report on the other PV.
	Peer     marks.CopyReport
	Limiter  *cleaner.Limiter
	Progress func(cleaner.Progress)
}

// Spare is what only the receiving end has.
type Spare struct {
	// Zeros says that it held only zeros before the first try.
	Zeros  bool
	Resume transfer.Checkpoint
	Save   func(transfer.Checkpoint) error
	// Listening is told the address for the source's agent.
	Listening func(address string)
}

// ErrHopeless is in each error of Receive after which another try would not help.
var ErrHopeless = errors.New("it cannot be finished")

func (c *Copier) open(ctx context.Context, v discovery.Volume, access discovery.Access) (*discovery.Opened, error) {
	return prepare.Patiently(ctx, func() (*discovery.Opened, error) { return c.host.Open(v.Path, v.Identity, access) })
}

// Send lets the spare's end read the source. For the final pass, nothing else may use it.
func (c *Copier) Send(ctx context.Context, end End) error {
	access := discovery.Peek
	if end.Order.Pass == marks.FinalPass {
		access = discovery.Examine
	}
	source, err := c.open(ctx, end.Volume, access)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }() // it was only read
	key, err := c.key(end.Order.Source.Name, end.Order.ID)
	if err != nil {
		return err
	}
	// A key ends with the process, and is forgotten when its volume is seen to be away.
	order := transfer.SendOrder{Pass: transfer.Pass(end.Order.Pass), SourceDir: string(end.Door), SourceEpoch: transfer.Epoch(key.Fingerprint()), Limiter: end.Limiter}
	if end.SameNode {
		return c.offer(ctx, end, source, order)
	}
	return dial(ctx, end.Peer, key, source, order)
}

// Receive makes one pass. It succeeds in the final one only if the spare is proven to hold the source's data.
func (c *Copier) Receive(ctx context.Context, end End, spare Spare) (marks.CopyOutcome, error) {
	opened, err := c.open(ctx, end.Volume, discovery.Erase)
	if err != nil {
		return marks.CopyOutcome{}, err
	}
	defer func() { _ = opened.Close() }() // package transfer has flushed what it wrote
	var result transfer.Result
	if end.SameNode {
		result, err = c.take(ctx, end, opened, orderOf(end, spare))
	} else {
		result, err = c.listen(ctx, end, opened, orderOf(end, spare), spare.Listening)
	}
	if err == nil && end.Order.Pass == marks.FinalPass && !result.Verified() {
		err = transfer.ErrNotVerified
	}
	if err != nil && !transfer.Interrupted(err) {
		err = fmt.Errorf("%w: %w", ErrHopeless, err)
	}
	return outcomeOf(result.Report()), err
}

func orderOf(end End, spare Spare) transfer.Order {
	return transfer.Order{
		Pass: transfer.Pass(end.Order.Pass), SpareIsZero: spare.Zeros, AllowUnreadable: end.Order.AllowUnreadable,
		SpareDir: string(end.Door), Resume: spare.Resume, Limiter: end.Limiter,
		Save: spare.Save,
		Progress: func(p transfer.Progress) {
			end.Progress(cleaner.Progress{Step: cleaner.Step(p.Step), Done: p.Done, Total: p.Total})
		},
	}
}

// interrupted marks an error as one that says nothing against the copy itself.
func interrupted(err error) error {
	return fmt.Errorf("%w: %w", transfer.ErrInterrupted, err)
}

func outcomeOf(report transfer.Report) marks.CopyOutcome {
	outcome := marks.CopyOutcome{Bytes: report.BytesVerified, Files: report.Files}
	if report.Unreadable.Count > 0 {
		outcome.Lost = report.Unreadable.String()
	}
	return outcome
}
