package reconcile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// stripeSettle is how long a class's set of disks must stay the same before they
// are striped. It is longer than a selector waits for a new disk.
const stripeSettle = 12 * time.Second

// gathering is the disks that would make a layout, and what keeps them from it.
type gathering struct {
	paths []Path
	decide.Raw
}

// gather finds the disks that would make a layout with the step's own. It assumes that
// this one is fit, since the decision table checks that.
func (s *step) gather() gathering {
	class := s.place.Class
	g := gathering{paths: []Path{s.path}, Raw: decide.Raw{Wanted: true}}
	if class.Prepare.Stripe {
		g = s.gatherStripe(class)
	}
	g.Becomes = class.Prepare.Describe(len(g.paths))
	var bytes int64
	for _, path := range g.paths {
		bytes += s.view.Places[path].Volume.Size
		if class.Prepare.Stripe {
			bytes -= 3 * layout.Alignment // what the array keeps of each disk, at most
		}
	}
	if err := class.Prepare.Fits(bytes); g.Awaits == "" && err != nil {
		g.Awaits = err.Error()
	}
	return g
}

func (s *step) gatherStripe(class *config.Class) (g gathering) {
	g.Wanted = true
	var unfit string
	var lastStripe int
	for _, path := range s.view.rawPaths(class) {
		record := s.Ledger.Lookup(s.view.Places[path].Volume.Identity)
		if path != s.path && s.leftOut(path, record) {
			continue
		}
		g.paths, lastStripe = append(g.paths, path), max(lastStripe, record.Leftover.StripeOf)
		if path != s.path && unfit == "" {
			unfit = s.whyUnfit(path, record)
		}
	}
	striped := slices.ContainsFunc(s.view.layouts, func(l layout.Status) bool {
		return l.Stripe && l.OnNode() && ClassOf(s.view.Config, l.Layout) == class
	})
	switch least := class.Prepare.MinDisks; {
	case striped:
		g.Awaits = "its class already has a stripe on this node, and a stripe never grows; it is used when that one is replaced"
	case len(g.paths) < least:
		g.Awaits = fmt.Sprintf("the stripe has %d of the %d disks that prepare.minDisks asks for", len(g.paths), least)
	case len(g.paths) < lastStripe && least == 0:
		g.Awaits = fmt.Sprintf("the stripe has %d of the %d disks that the last one had; add a disk, or set prepare.minDisks", len(g.paths), lastStripe)
	case s.seen.Now.Sub(s.rawSince(class.Name)) < stripeSettle && !s.foreseeing:
		g.Awaits, g.Settling = "the set of disks for its stripe has not settled", true
	default:
		g.Awaits = unfit
	}
	return g
}

// leftOut holds for a disk that a stripe does not wait for.
func (s *step) leftOut(path Path, record ledger.Record) bool {
	twins := s.view.Contenders(path, func(Path) bool { return true }, func(discovery.Identity) bool { return false })
	second := slices.ContainsFunc(twins, func(e decide.Entry) bool { return e.Path == s.path }) || decide.BestEntry(twins).Path != path
	return second || record.Retired != nil || record.Cordoned || s.Health.Verdict(string(path)).State == health.Failed ||
		len(s.foreignAt(s.view, path, record.Identity)) > 0
}

// whyUnfit goes by the record that the other disk's own decision has stored.
func (s *step) whyUnfit(path Path, record ledger.Record) string {
	if pvs := s.PVs.Overlapping(record.Identity); len(pvs) > 0 {
		return fmt.Sprintf("its stripe waits for the disk of the PV %s; see that PV's status, or cordon it to go on without that disk", pvs[0].PV.Name)
	}
	checked := record.Stored() && record.Usage.Clean() && !record.BurnIn.Owed
	checked = checked && record.PV == ledger.Link{} && s.Health.Verdict(string(path)).Probed
	if !checked && !s.foreseeing || len(s.view.Places[path].Volume.Holders) > 0 {
		return fmt.Sprintf("its stripe waits for %s to be found clean", path)
	}
	return ""
}

// rawSet is a class's disks that are yet to be prepared.
type rawSet struct {
	paths string
	since time.Time
}

func (r *Reconciler) rawSince(class string) time.Time { return r.rawSets.get(class).since }

// timeRawSets comes before the view is shown to any pass.
func (r *Reconciler) timeRawSets(v *View) {
	for name, class := range v.Config.Classes {
		if !class.Prepare.Stripe {
			r.rawSets.forget(name)
		} else if paths := fmt.Sprint(v.rawPaths(class)); paths != r.rawSets.get(name).paths {
			r.rawSets.set(name, rawSet{paths, r.Now()})
		}
	}
}

// enqueueRaw wakes the disks that may have waited for another.
func (r *Reconciler) enqueueRaw() {
	v := r.View()
	for _, class := range v.Config.Classes {
		if class.Prepare.Stripe {
			for _, path := range v.rawPaths(class) {
				r.Enqueue(path)
			}
		}
	}
}

// planLayout stores the layout and no more. Its first volume's passes build it.
func (s *step) planLayout() error {
	s.publishing.Lock()
	defer s.publishing.Unlock()
	g, class := s.gather(), s.place.Class
	l := layout.Layout{ID: uuid.New(), Class: class.Name, Dir: class.HostDir, Shape: class.Prepare.Shape, Pristine: true}
	for _, path := range g.paths {
		place := s.view.Places[path]
		record := s.Ledger.Lookup(place.Volume.Identity)
		if g.Awaits != "" || !s.View().Places[path].same(place) || s.whyUnfit(path, record) != "" {
			return ledger.ErrChanged
		}
		if record.Usage.Is(usage.Residue) && !record.Leftover.Noise {
			l.PriorContents, l.Pristine = layout.Residue, false
		} else if record.Usage.Is(usage.Residue) {
			l.PriorContents = cmp.Or(l.PriorContents, layout.Noise)
		}
		l.Members, l.Pristine = append(l.Members, place.Volume.Identity), l.Pristine && (!record.HeldData || record.Sanitized)
	}
	l.PriorContents = cmp.Or(l.PriorContents, layout.Zeros)
	if err := s.Layouts.Plan(l); !errors.Is(err, prepare.ErrTaken) {
		return err
	}
	return nil // the next scan shows whose they are
}
