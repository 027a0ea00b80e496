package agent

import (
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	authv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/provisioner/internal/kube"
)

// accessPause is the least time between two checks of a running agent.
const accessPause = 30 * time.Second

// needs lists every permission that the agent uses.
func (a *agent) needs() []authv1.ResourceAttributes {
	var needs []authv1.ResourceAttributes
	need := func(what authv1.ResourceAttributes, verbs ...string) {
		for _, what.Verb = range verbs {
			needs = append(needs, what)
		}
	}
	need(authv1.ResourceAttributes{Resource: "persistentvolumes"}, "get", "list", "watch", "create", "update", "delete")
	need(authv1.ResourceAttributes{Resource: "persistentvolumeclaims"}, "get")
	need(authv1.ResourceAttributes{Resource: "storageclasses", Group: "storage.k8s.io"}, "get", "list", "watch")
	need(authv1.ResourceAttributes{Resource: "nodes", Name: a.NodeName}, "get", "list", "watch", "patch")
	need(authv1.ResourceAttributes{Resource: "events"}, "create", "patch")
	// A Job from before useJobForCleaning was turned off may still be writing.
	jobs := authv1.ResourceAttributes{Resource: "jobs", Group: "batch", Namespace: a.Namespace}
	need(jobs, "get", "list", "delete")
	if a.config.Load().UseJobForCleaning {
		need(jobs, "create")
	}
	return needs
}

// checkAccess names all missing permissions at once. With only some of them,
// as under upstream's role, the agent could offer a volume and then be unable
// to taint it.
func (a *agent) checkAccess(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	needs := a.needs()
	allowed := make([]bool, len(needs))
	var reviews errgroup.Group
	for i := range needs {
		reviews.Go(func() error {
			question := &authv1.SelfSubjectAccessReview{Spec: authv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &needs[i]}}
			return kube.Insist(ctx, func() error {
				answer, err := a.cluster.client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, question, metav1.CreateOptions{})
				allowed[i] = err == nil && answer.Status.Allowed
				return err
			})
		})
	}
	if err := reviews.Wait(); err != nil {
		return fmt.Errorf("cannot ask the API server for the agent's permissions: %w", err)
	}
	var missing []string
	for i, need := range needs {
		if !allowed[i] {
			missing = append(missing, need.Verb+" "+need.Resource)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("the agent's service account may not: %s; add these to its role, or install diskwarden's chart", strings.Join(missing, ", "))
	}
	return nil
}

// followAccess checks again after a request was refused. The refusal alone says
// little: a quota or an admission policy gives the same answer.
func (a *agent) followAccess(ctx context.Context) {
	for ; ; kube.Sleep(ctx, accessPause) {
		select {
		case <-ctx.Done():
		case <-a.recheckAccess:
		}
		err := a.checkAccess(ctx)
		if ctx.Err() != nil {
			return
		}
		a.faults.set(accessFault, err)
		if err != nil {
			a.recheckAccess.raise()
		}
	}
}
