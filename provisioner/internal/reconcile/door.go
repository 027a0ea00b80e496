package reconcile

import (
	"time"

	"github.com/diskwarden/diskwarden/discovery"
)

// doors is what this process knows of a path's doors beyond the last scan.
type doors struct {
	// next is for the path's next PV.
	next discovery.Door
	// made is the door that a check left on the volume at madeAt.
	made   discovery.Door
	madeAt time.Time
}

// observeDoors brings a scan up to date that began before the agent's own change.
func (s *step) observeDoors() {
	v := &s.seen.Volume
	var known doors
	s.doors.edit(s.path, func(d *doors) {
		if d.next == "" {
			d.next = discovery.NewDoor()
		}
		known = *d
	})
	v.Top, v.NextDoor = s.place.Volume.Top, known.next
	if s.view.ScannedAt.Before(known.madeAt) {
		v.Top.Door = known.made
	}
}

func (r *Reconciler) noteDoor(path Path, door discovery.Door) {
	r.doors.edit(path, func(d *doors) { d.made, d.madeAt = door, r.Now() })
	r.RescanAtLeisure()
}

// spendDoor keeps a name from serving a second PV.
func (r *Reconciler) spendDoor(path Path) { r.doors.edit(path, func(d *doors) { d.next = "" }) }
