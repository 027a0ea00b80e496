package agent

import (
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/reconcile"
)

// lanes is the order of the work queue. The disks take turns, so that a thousand volumes
// of one cannot hold up a pass over another. The queue's lock guards it.
type lanes struct {
	disksAt func(reconcile.Path) discovery.HardwareKey
	paths   map[discovery.HardwareKey][]reconcile.Path
	// round has the lanes that are not empty, the next one first.
	round  []discovery.HardwareKey
	length int
}

func newLanes(disksAt func(reconcile.Path) discovery.HardwareKey) *lanes {
	return &lanes{disksAt: disksAt, paths: map[discovery.HardwareKey][]reconcile.Path{}}
}

// Touch leaves a path that is queued again in its place.
func (*lanes) Touch(reconcile.Path) {}

func (l *lanes) Len() int { return l.length }

func (l *lanes) Push(path reconcile.Path) {
	lane := l.disksAt(path)
	if len(l.paths[lane]) == 0 {
		l.round = append(l.round, lane)
	}
	l.paths[lane] = append(l.paths[lane], path)
	l.length++
}

func (l *lanes) Pop() reconcile.Path {
	lane := l.round[0]
	path, rest := l.paths[lane][0], l.paths[lane][1:]
	l.round, l.length = l.round[1:], l.length-1
	if len(rest) == 0 {
		delete(l.paths, lane)
	} else {
		l.paths[lane], l.round = rest, append(l.round, lane)
	}
	return path
}
