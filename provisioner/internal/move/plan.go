package move

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
	"github.com/diskwarden/diskwarden/provisioner/internal/placement"
)

// Check is one that a person can waive. Its value is what --allow takes.
type Check string

// The checks.
const (
	NoSpare  Check = "no-spare"
	Siblings Check = "siblings"
	Owner    Check = "owner"
)

// Checks lists them all.
func Checks() []Check { return []Check{NoSpare, Siblings, Owner} }

// Plan is what live reads say of an Order.
type Plan struct {
	Namespace   string
	Replica     Replica
	Application Application
	Volumes     []Volume
	// Kept are the replica's other local volumes. They keep their data, and tie
	// the new pod to their node. Ephemeral ones go with the pod, as always.
	Kept, Ephemeral []*corev1.PersistentVolume
	// HandOff is set if it is not the mover that evicts the pod and deletes its claims.
	HandOff *HandOff
	// Begun says that the claims are deleted, or a mover is in the middle of that. It cannot
	// be undone, so nothing is objected to any more.
	Begun      bool
	Objections []Objection
	// Vetoes are what nothing waives.
	Vetoes []string
	// DownNode is the NotReady Node on which a pod of the replica could not end. That is a veto too.
	DownNode string

	order   Order
	holders []*placement.Pod
	at      time.Time
}

// HandOff is why a replica is left to its owner, and how that owner rebuilds one.
type HandOff struct {
	Why string
	// Procedure is empty if it is not known.
	Procedure []Step
}

// Volume is one PV that the replica gives up.
type Volume struct {
	PV *corev1.PersistentVolume
	// ClaimName is that of Claim, which is nil once it is gone.
	ClaimName string
	Claim     *corev1.PersistentVolumeClaim
	// Spare is a free PV that fits the new claim, if there is one.
	Spare *corev1.PersistentVolume
}

func (v Volume) deleted() bool { return deleted(v.Claim) }

// Move is a move off one PV.
type Move struct {
	PV   string
	Mark Mark
}

// Objection is one failed check.
type Objection struct {
	Check Check
	Text  string
	// about is the pod or the matter that is at fault. A waiver goes by it, because the
	// text may change from one check to the next.
	about string
	// grave says that a sibling's data is lost or going. A waiver of less does not cover that.
	grave bool
}

// Refusal is why a move was not begun.
type Refusal struct {
	Reasons []string
	// Allow has the checks whose waiver would answer every reason. It is empty if there is a veto.
	Allow []Check

	// midway says that one of the replica's claims is deleted already.
	midway bool
}

func (r *Refusal) Error() string { return strings.Join(r.Reasons, "; ") }

// Refusal is a *Refusal, or nil if the move may go ahead.
func (p *Plan) Refusal() error {
	r := &Refusal{midway: slices.ContainsFunc(p.Volumes, Volume.deleted)}
	for _, o := range p.Objections {
		if !p.Waives(o) {
			r.Reasons, r.Allow = append(r.Reasons, o.Text), append(r.Allow, o.Check)
		}
	}
	if len(p.Vetoes) > 0 {
		r.Reasons, r.Allow = append(r.Reasons, p.Vetoes...), nil
	}
	if len(r.Reasons) == 0 {
		return nil
	}
	return r
}

// Waives reports whether the order allows what is objected to.
func (p *Plan) Waives(o Objection) bool {
	same := func(shown Objection) bool { return shown.sameMatter(o) && (shown.grave || !o.grave) }
	shown := p.order.agreed == nil || slices.ContainsFunc(p.order.agreed.Objections, same)
	return shown && slices.Contains(p.order.Allow, o.Check)
}

// Agreed is the order for Begin, once a person has agreed to this plan. That may be hours
// before the move, so it waives only what the plan shows, and a hand-off stays one.
func (p *Plan) Agreed() Order {
	o := p.order
	o.agreed = p
	return o
}

// Move is the move off one of the plan's volumes.
func (p *Plan) Move(v Volume) Move {
	mark := Mark{Namespace: p.Namespace, Claim: v.ClaimName, ClaimUID: kube.TenantOf(v.PV), Replica: p.Replica, HandOff: p.HandOff != nil, WholeNode: p.order.WholeNode}
	if v.Spare != nil {
		mark.Spare = v.Spare.Name
	}
	if earlier := MarkOf(v.PV); earlier != nil && p.Begun {
		mark = *earlier
	}
	mark.By, mark.At = p.order.By, p.at
	return Move{PV: v.PV.Name, Mark: mark}
}

func (o Objection) sameMatter(other Objection) bool {
	return o.Check == other.Check && o.about == other.about
}

func (p *Plan) object(check Check, about, format string, args ...any) {
	p.raise(Objection{Check: check, Text: fmt.Sprintf(format, args...), about: about})
}

// raise keeps one objection about each matter: the first of the gravest.
func (p *Plan) raise(o Objection) {
	if i := slices.IndexFunc(p.Objections, o.sameMatter); i < 0 {
		p.Objections = append(p.Objections, o)
	} else if o.grave && !p.Objections[i].grave {
		p.Objections[i] = o
	}
}

func (p *Plan) veto(format string, args ...any) {
	p.Vetoes = append(p.Vetoes, fmt.Sprintf(format, args...))
}

func (p *Plan) lacksSpare() bool {
	return slices.ContainsFunc(p.Objections, func(o Objection) bool { return o.Check == NoSpare })
}

func (p *Plan) leaves(claim string) bool {
	return slices.ContainsFunc(p.Volumes, func(v Volume) bool { return v.ClaimName == claim })
}

// otherClaims are those that the replica does not give up.
func (p *Plan) otherClaims(w workload) []string {
	return slices.DeleteFunc(slices.Clone(w.claims), p.leaves)
}

// agreedHandOff is the one that a person was shown, or nil.
func (p *Plan) agreedHandOff() *HandOff {
	if p.order.agreed == nil {
		return nil
	}
	return p.order.agreed.HandOff
}

func (p *Plan) unattended() bool { return p.order.By == ByController }
