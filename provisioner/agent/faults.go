package agent

import (
	"errors"
	"log/slog"
	"sync"
)

// fault is a kind of trouble that keeps the whole agent from its work.
type fault int

const (
	startFault fault = iota
	apiFault
	accessFault
	scanFault
	configFault
	faultKinds
)

var faultMessages = [faultKinds]struct{ began, ended string }{
	startFault:  {"waiting to start; nothing is wiped or offered", "able to start"},
	apiFault:    {"the API server is away; nothing is wiped or offered", "the API server is back"},
	accessFault: {"the API server refuses the agent; failing disks may stay offered", "the agent has its permissions again"},
	scanFault:   {"cannot scan the node", "able to scan the node again"},
	configFault: {"the new configuration is not usable; the last good one stays in force, and nothing is wiped", "the configuration is usable again"},
}

// faults holds the present trouble of each kind, and logs only its changes.
type faults struct {
	log     *slog.Logger
	mu      sync.Mutex
	current [faultKinds]error
}

func (f *faults) set(kind fault, err error) {
	f.mu.Lock()
	old := f.current[kind]
	f.current[kind] = err
	f.mu.Unlock()
	switch {
	case err != nil && kind.isNews(old, err):
		f.log.Error(faultMessages[kind].began, "error", err)
	case err == nil && old != nil:
		f.log.Info(faultMessages[kind].ended)
	}
}

func (f *faults) get(kinds ...fault) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, kind := range kinds {
		err = errors.Join(err, f.current[kind])
	}
	return err
}

// isNews takes an outage for one fault, though each of its requests fails in other words.
func (kind fault) isNews(old, err error) bool {
	return old == nil || kind != apiFault && old.Error() != err.Error()
}
