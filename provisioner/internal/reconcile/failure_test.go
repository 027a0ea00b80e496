package reconcile

import (
	"testing"

	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

func TestAForecastAloneIsNoObservedFailure(t *testing.T) {
	forecast := health.Reason{Code: health.ReasonDriveVerdict, State: health.Failed}
	for name, c := range map[string]struct {
		beside health.Reason
		want   marks.Failure
	}{
		"another forecast":      {health.Reason{Code: health.ReasonMediaGrowth, State: health.Failed}, marks.FailurePredicted},
		"a few errors":          {health.Reason{Code: health.ReasonIOErrors, State: health.Degraded}, marks.FailurePredicted},
		"a tenant's filesystem": {health.Reason{Code: health.ReasonFilesystemShutdown, State: health.Failed}, marks.FailureOfTenant},
		"a sector that failed":  {health.Reason{Code: health.ReasonMediumError, State: health.Failed}, marks.FailureObserved},
	} {
		if got := failureOf(health.Verdict{State: health.Failed, Reasons: []health.Reason{forecast, c.beside}}, false); got != c.want {
			t.Errorf("beside %s it is %s, want %s", name, got, c.want)
		}
	}
}
