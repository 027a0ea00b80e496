package decide_test

import (
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/status"
)

func init() {
	decide.Word = func(o decide.Observation, d decide.Decision) decide.Decision {
		return status.Word(o, d, status.Names{Node: "node", PV: "pv"})
	}
}
