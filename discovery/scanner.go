//go:build linux

package discovery

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

const (
	// sightWait is how long a scan waits for its entries. One that is slower
	// keeps its last result, and its answer starts another scan.
	sightWait = 250 * time.Millisecond
	// sightPatience is how long such an entry may stay silent before it is
	// reported as hung.
	sightPatience = 20 * time.Second
	// MaxEntries bounds one discovery directory.
	MaxEntries = 10000
)

// ErrPending is the fault of a new entry that has not answered yet.
var ErrPending = errors.New("it has not answered yet")

// StoppedError is the fault of an entry whose filesystem has shut down or hangs, and so
// cannot be identified.
type StoppedError struct{ error }

// Unwrap gives the cause.
func (e StoppedError) Unwrap() error { return e.error }

// Entry is one name in a discovery directory: a Volume, or the reason why not.
type Entry struct {
	Name   string
	Link   Link
	Volume Volume
	Err    error
}

// Listing is one discovery directory, sorted by name.
type Listing struct {
	Entries []Entry
	Err     error
}

// Snapshot is the result of one scan.
type Snapshot struct {
	Inventory *Inventory
	// Listings is keyed by directory.
	Listings map[string]Listing
}

// Scanner looks at discovery directories again and again, with at most one
// call in flight per entry. It is for one goroutine.
type Scanner struct {
	host     Host
	late     func()
	listers  questions[Listing]
	listings map[string]Listing
	sighters map[string]*sighter
}

// sighter is one look at one path.
type sighter struct {
	*kernel.Call[sighting]
	// overdue is set once a scan has gone on without the answer.
	overdue bool
	last    Entry
}

// NewScanner makes a Scanner that calls late when a slow entry has answered.
func (h Host) NewScanner(late func()) *Scanner { return &Scanner{host: h, late: late} }

// Scan lists dirs and identifies every entry. It fails only if the node
// itself cannot be read.
func (s *Scanner) Scan(dirs []string) (Snapshot, error) {
	listings := s.listAll(dirs)
	sighters := make(map[string]*sighter, len(s.sighters))
	var fresh []*sighter
	for dir, listing := range listings {
		for _, e := range listing.Entries {
			path := filepath.Join(dir, e.Name)
			look := s.sighters[path]
			if look == nil || !look.overdue {
				look = s.begin(path, e.Name, look)
				fresh = append(fresh, look)
			}
			sighters[path] = look
		}
	}
	s.sighters = sighters
	for _, look := range fresh {
		look.Within(sightWait)
	}
	answered := make(map[*sighter]bool, len(sighters))
	for _, look := range sighters {
		answered[look] = look.Done()
	}

	// The inventory comes second, so that it knows every mount that was seen.
	inv, err := s.host.Inventory()
	if err != nil {
		return Snapshot{}, err
	}
	for dir, listing := range listings {
		for i, e := range listing.Entries {
			path := filepath.Join(dir, e.Name)
			listing.Entries[i] = s.conclude(inv, path, sighters[path], answered[sighters[path]])
		}
	}
	return Snapshot{Inventory: inv, Listings: listings}, nil
}

// listAll goes by the last names of a directory that does not answer.
func (s *Scanner) listAll(dirs []string) map[string]Listing {
	var topics []topic
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(dirs))) {
		topics = append(topics, topic{path: dir})
	}
	listings := make(map[string]Listing, len(topics))
	for i, q := range s.listers.ask(topics, func(t topic) (Listing, bool) { return list(t.path), false }) {
		dir := topics[i].path
		listing, ok := q.await()
		if last, known := s.listings[dir]; !ok && known {
			listing = Listing{Entries: slices.Clone(last.Entries), Err: last.Err}
		} else if !ok {
			listing.Err = fmt.Errorf("cannot list the discovery directory %s, as its filesystem does not answer", dir)
		}
		listings[dir] = listing
	}
	s.listings = listings
	return listings
}

func list(dir string) Listing {
	names, err := os.ReadDir(dir)
	if err != nil {
		return Listing{Err: fmt.Errorf("cannot list the discovery directory; create it on the node and mount it into the pod: %w", err)}
	}
	if len(names) > MaxEntries {
		return Listing{Err: fmt.Errorf("%s has %d entries, over the limit of %d; is it the right directory?", dir, len(names), MaxEntries)}
	}
	names = slices.DeleteFunc(names, func(name os.DirEntry) bool { return strings.HasPrefix(name.Name(), draftPrefix) })
	listing := Listing{Entries: make([]Entry, len(names))}
	for i, name := range names {
		listing.Entries[i].Name = name.Name()
	}
	return listing
}

func (s *Scanner) begin(path, name string, previous *sighter) *sighter {
	look := &sighter{Call: kernel.Start(func() sighting { return s.host.sight(path) }), last: Entry{Name: name, Err: ErrPending}}
	if previous != nil {
		look.last = previous.last
	}
	return look
}

func (s *Scanner) conclude(inv *Inventory, path string, look *sighter, answered bool) Entry {
	switch {
	case answered:
		look.overdue = false
		look.last.Link = look.Wait().link
		look.last.Volume, look.last.Err = inv.volume(path, look.Wait())
	case !look.overdue:
		look.overdue = true
		go func() {
			look.Wait()
			s.late()
		}()
	case look.Elapsed() > sightPatience:
		look.last.Volume, look.last.Err = Volume{}, StoppedError{fmt.Errorf("%s has not answered for over %s; its filesystem is hung", Printable(path), sightPatience)}
	}
	return look.last
}
