package rules

import (
	"cmp"
	"fmt"
	"time"

	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// StripeSettle is how long a class's set of disks must stay the same before they
// are striped. It is longer than a selector waits for a new disk.
const StripeSettle = 12 * time.Second

// Raw is a disk whose class wants it prepared. It gets a PV only while it is not
// fit for that, so that it can be held, wiped or retired like any other.
type Raw struct {
	Wanted bool
	// Awaits is what keeps it from being prepared now. Settling says that this
	// passes by itself within seconds.
	Awaits   string
	Settling bool
	// Becomes says what would be built.
	Becomes string
}

// WaitsLong holds where nothing tells when the disk can be prepared.
func (r Raw) WaitsLong() bool { return r.Awaits != "" && !r.Settling }

// Disk is a raw disk, as a layout that may take it sees it.
type Disk struct {
	Path marks.Path
	Size int64
	// Record is what the disk's own decision has stored.
	Record ledger.Record
	// PV names any PV on it.
	PV                    string
	Probed, Failed, InUse bool
	// Taken says that it is another entry's twin, or that someone else's PV has it.
	Taken bool
	// Presumed counts it as checked, for a forecast.
	Presumed bool
}

// LeftOut holds for a disk that a stripe does not wait for.
func (d Disk) LeftOut() bool {
	withdrawn := d.Record.Retired != nil || d.Record.Cordoned
	return withdrawn || d.Failed || d.Taken
}

// WhyUnfit says why a layout cannot take the disk now, or gives "".
func (d Disk) WhyUnfit() string {
	switch {
	case d.PV != "":
		return fmt.Sprintf("its stripe waits for the disk of the PV %s; see that PV's status, or cordon it to go on without that disk", d.PV)
	case d.InUse, !d.checked() && !d.Presumed:
		return fmt.Sprintf("its stripe waits for %s to be found clean", d.Path)
	default:
		return ""
	}
}

func (d Disk) checked() bool {
	clean := d.Record.Stored() && d.Record.Usage.Clean() && !d.Record.BurnIn.Owed
	return clean && d.Record.PV == ledger.Link{} && d.Probed
}

// Gathering is the disks that would make one layout.
type Gathering struct {
	Wants config.Prepare
	Disks []Disk
	// Striped says that the class has a stripe on the node already, and Settled that its
	// set of disks has been the same for StripeSettle.
	Striped, Settled bool
}

// RawOf says what the disk at a path waits for. It assumes that this one is fit, since
// the decision table checks that.
func (g Gathering) RawOf(own marks.Path) Raw {
	raw := Raw{Wanted: true, Becomes: g.Wants.Describe(len(g.Disks))}
	if g.Wants.Stripe {
		raw.Awaits, raw.Settling = g.stripeAwaits(own)
	}
	if err := g.Wants.Fits(g.bytes()); raw.Awaits == "" && err != nil {
		raw.Awaits = err.Error()
	}
	return raw
}

func (g Gathering) bytes() (bytes int64) {
	for _, d := range g.Disks {
		bytes += d.Size
		if g.Wants.Stripe {
			bytes -= 3 * layout.Alignment // what the array keeps of each disk, at most
		}
	}
	return bytes
}

func (g Gathering) stripeAwaits(own marks.Path) (what string, settling bool) {
	var unfit string
	var lastStripe int
	for _, d := range g.Disks {
		lastStripe = max(lastStripe, d.Record.Leftover.StripeOf)
		if d.Path != own {
			unfit = cmp.Or(unfit, d.WhyUnfit())
		}
	}
	switch has, least := len(g.Disks), g.Wants.MinDisks; {
	case g.Striped:
		return "its class already has a stripe on this node, and a stripe never grows; it is used when that one is replaced", false
	case has < least:
		return fmt.Sprintf("the stripe has %d of the %d disks that prepare.minDisks asks for", has, least), false
	case has < lastStripe && least == 0:
		return fmt.Sprintf("the stripe has %d of the %d disks that the last one had; add a disk, or set prepare.minDisks", has, lastStripe), false
	case !g.Settled:
		return "the set of disks for its stripe has not settled", true
	default:
		return unfit, false
	}
}

// Past says what the disks held before, and whether the layout on them is Pristine.
func (g Gathering) Past() (prior layout.PriorContents, pristine bool) {
	prior, pristine = layout.Zeros, true
	for _, d := range g.Disks {
		switch r := d.Record; {
		case !r.Usage.Is(usage.Residue):
		case !r.Leftover.Noise:
			prior, pristine = layout.Residue, false
		case prior == layout.Zeros:
			prior = layout.Noise
		}
		pristine = pristine && (!d.Record.HeldData || d.Record.Sanitized)
	}
	return prior, pristine
}
