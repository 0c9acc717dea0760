package workspace

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"sync"
	"time"

	"ingest/controltable"
	"ingest/internal/engine/duck"
	"ingest/internal/engine/spark"
	"ingest/internal/engine/sqlparse"
	"ingest/internal/lake"
	"ingest/internal/lake/storage"
	"ingest/internal/metadata/controldb"
	"ingest/internal/metadata/secret"
	"ingest/internal/pipeline"
	"ingest/internal/pipeline/flow"
	"ingest/internal/workspace/eventlog"
	"ingest/internal/workspace/health"
)

// Config says which workspace to open, and how.
type Config struct {
	Dir string
	// Env chooses one of the metadata's environments.
	Env string
	// MemoryLimit is what all flows together may use, in bytes; 0 means most of the machine's.
	MemoryLimit int64
	// ReadOnly keeps the lake as it is, even where a killed run left a batch to finish.
	ReadOnly bool
	// WrapStore lets tests come between the lake and its files.
	WrapStore func(storage.Store) storage.Store
}

// Resources are what an open workspace holds. Each starts when first used. They are safe for concurrent use.
type Resources struct {
	config   Config
	branch   *Branch
	opened   time.Time
	duck     *duck.DB
	parser   *sqlparse.Parser
	secrets  *secret.Vault
	notifier health.Notifier
	// memory is held shared by each batch, and alone by one that ran out of it.
	memory sync.RWMutex

	mu       sync.Mutex
	control  *controltable.Table
	db       *sql.DB
	lakes    map[string]*lake.Lake     // by the `lake` setting, which may change under a running service
	clusters map[string]*spark.Cluster // by the `spark` setting
	parent   *lake.Lake                // of a branch
	spill    *lake.Lake                // whose scratch folder takes what does not fit in memory
}

// ErrNotWorkspace is the error for a folder with neither a control database nor YAML.
var ErrNotWorkspace = errors.New("is not a workspace: it has no control.db or metadata.yaml; " +
	"run `ingest init` or `ingest demo`, or name another folder with -C")

// Open opens the workspace in a folder. It writes nothing.
func Open(config Config) (*Resources, error) {
	var err error
	if config.Dir, err = filepath.Abs(config.Dir); err != nil {
		return nil, err
	}
	if !Exists(config.Dir) {
		return nil, fmt.Errorf("%s %w", config.Dir, ErrNotWorkspace)
	}
	r := &Resources{config: config, opened: time.Now(), secrets: secret.New(config.Dir)}
	if r.branch, err = ReadBranch(config.Dir); err != nil {
		return nil, err
	}
	if r.branch != nil { // it has no copy of the files that hold secrets
		r.config.Env, r.secrets = cmp.Or(config.Env, r.branch.Env), secret.New(r.branch.Parent)
	}
	r.lakes, r.clusters = map[string]*lake.Lake{}, map[string]*spark.Cluster{}
	r.spill = lake.New(storage.NewFolder(filepath.Join(config.Dir, storage.WorkDir)))
	if config.ReadOnly {
		r.spill = lake.NewReadOnly(nil)
	}
	r.duck = duck.New(duck.Config{MemoryLimit: config.MemoryLimit, SpillDir: r.spill.TempDir})
	r.parser, r.notifier.Log = sqlparse.New(r.duck), r.Events
	return r, nil
}

// Exists reports whether a folder holds a workspace.
func Exists(dir string) bool {
	for _, name := range []string{controldb.FileName, "metadata.yaml", "metadata.yml", "metadata"} {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return true
		}
	}
	return false
}

// Config returns how the workspace was opened, with an absolute Dir.
func (r *Resources) Config() Config { return r.config }

// Scrub hides the secrets in a message.
func (r *Resources) Scrub(text string) string { return r.secrets.Scrub(text) }

// Notifier returns what tells the outside world about runs.
func (r *Resources) Notifier() *health.Notifier { return &r.notifier }

// Control returns the control table, creating control.db if need be.
func (r *Resources) Control() (*controltable.Table, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.control == nil {
		table, err := controltable.Open(r.config.Dir)
		if err != nil {
			return nil, err
		}
		r.control = table
	}
	return r.control, nil
}

// DB returns control.db, for the tables in it beside the control table.
func (r *Resources) DB() (*sql.DB, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.db == nil {
		db, err := controldb.Open(r.config.Dir)
		if err != nil {
			return nil, err
		}
		r.db = db
	}
	return r.db, nil
}

// Events returns the event log.
func (r *Resources) Events() (*eventlog.Log, error) {
	db, err := r.DB()
	return eventlog.New(db), err
}

// ApplyYAML writes the YAML that changed to the control table.
func (r *Resources) ApplyYAML(ctx context.Context, actor string) (controltable.Report, error) {
	table, err := r.Control()
	if err != nil {
		return controltable.Report{}, err
	}
	return table.Apply(ctx, actor, false)
}

// Metadata returns what the control table holds.
func (r *Resources) Metadata(ctx context.Context) (*controltable.Metadata, error) {
	table, err := r.Control()
	if err != nil {
		return nil, err
	}
	return table.Load(ctx, r.config.Env)
}

// Current returns what a run of the control table's streams needs.
func (r *Resources) Current(ctx context.Context) (*flow.Env, error) {
	metadata, err := r.Metadata(ctx)
	if err != nil {
		return nil, err
	}
	return r.Env(ctx, metadata)
}

// Apply is ApplyYAML, then Current.
func (r *Resources) Apply(ctx context.Context, actor string) (*flow.Env, controltable.Report, error) {
	report, err := r.ApplyYAML(ctx, actor)
	if err != nil {
		return nil, report, err
	}
	env, err := r.Current(ctx)
	if err == nil && r.branch != nil {
		report.Warnings = append(report.Warnings, env.Graph.Untried...)
		err = r.dropTakenBack(ctx, env)
	}
	return env, report, err
}

// Preview is Apply without writing: the streams are as the next sync would find them.
func (r *Resources) Preview(ctx context.Context) (*flow.Env, controltable.Report, error) {
	outcome, err := controltable.Preview(ctx, r.config.Dir, controltable.Proposal{Env: r.config.Env})
	if err != nil {
		return nil, controltable.Report{}, err
	}
	env, err := r.Env(ctx, outcome.After)
	return env, outcome.Report, err
}

// ErrSettings marks a mistake in the settings, with which nothing can run.
var ErrSettings = errors.New("the settings are invalid")

// Env returns what one run of some metadata needs. It sees each table as it is when first asked for.
func (r *Resources) Env(ctx context.Context, metadata *controltable.Metadata) (*flow.Env, error) {
	if len(metadata.Problems) > 0 {
		problems := []error{ErrSettings}
		for _, problem := range metadata.Problems {
			problems = append(problems, problem)
		}
		return nil, errors.Join(problems...)
	}
	builder, setting := pipeline.Builder{Dir: r.config.Dir, Parser: r.parser, Secrets: r.secrets}, cmp.Or(metadata.Settings.Lake, "lake")
	if r.branch != nil {
		builder.Branch, setting = &r.branch.Branch, ownLake
	}
	tables, err := r.lake(setting, metadata.Settings.SparkShared)
	if err != nil {
		return nil, err
	}
	env := &flow.Env{
		Dir: r.config.Dir, Graph: builder.Build(ctx, metadata), Lake: tables, Parser: r.parser, Secrets: r.secrets,
		Duck: r.duck, Spark: r.cluster(metadata.Settings.Spark),
	}
	if r.branch != nil {
		err = r.layOverParent(ctx, env)
	}
	return env, cmp.Or(err, ctx.Err())
}

func (r *Resources) lake(setting, shared string) (*lake.Lake, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if tables, ok := r.lakes[setting]; ok {
		return tables, nil
	}
	store, err := r.store(setting, r.config.Dir, shared)
	if err != nil {
		return nil, err
	}
	r.lakes[setting] = lake.New(store)
	if r.config.ReadOnly {
		r.lakes[setting] = lake.NewReadOnly(store)
	}
	return r.lakes[setting], nil
}

// store opens what a `lake` setting names. A relative path starts at home.
func (r *Resources) store(setting, home, shared string) (storage.Store, error) {
	location, err := r.secrets.Resolve(setting)
	if err != nil {
		return nil, fmt.Errorf("lake: %w", err)
	}
	if shared, err = r.SharedFolder(shared); err != nil {
		return nil, err
	}
	work := cmp.Or(shared, filepath.Join(r.config.Dir, storage.WorkDir))
	store, err := storage.OpenStore(location, storage.StoreConfig{Dir: home, Work: work})
	if err != nil {
		return nil, fmt.Errorf("lake: %w", err)
	}
	if storage.IsBucketURL(location) && shared == "" {
		_ = makeWorkDir(work) // the cache says so if it cannot be written
	}
	if r.config.WrapStore != nil {
		store = r.config.WrapStore(store)
	}
	if !storage.IsBucketURL(location) { // a bucket has its own retries
		store = storage.WithRetries(store)
	}
	return store, nil
}

// Close releases everything.
func (r *Resources) Close() error {
	err := r.duck.Close()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, cluster := range r.clusters {
		err = errors.Join(err, cluster.Close())
	}
	for _, tables := range r.lakes {
		err = errors.Join(err, tables.Close())
	}
	if r.db != nil {
		err = errors.Join(err, r.db.Close())
	}
	if r.control != nil {
		err = errors.Join(err, r.control.Close())
	}
	return errors.Join(err, r.spill.Close())
}

// Actor names the person at the keyboard, for the audit trail.
func Actor() string {
	if name := cmp.Or(os.Getenv("INGEST_ACTOR"), os.Getenv("USER")); name != "" {
		return name
	}
	if current, err := user.Current(); err == nil {
		return current.Username
	}
	return "unknown"
}
