import java.lang.reflect.Field;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.JobID;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.state.*;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.source.lib.NumberSequenceSource;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.runtime.checkpoint.*;
import org.apache.flink.runtime.jobgraph.*;
import org.apache.flink.runtime.minicluster.*;
import org.apache.flink.runtime.state.*;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.graph.StreamConfig;
import org.apache.flink.streaming.api.operators.*;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.streaming.runtime.tasks.StreamTask;

/** Runs one workload on a real Flink and prints one line of JSON. Package workload mirrors it. */
public final class Peer {
    static final int OPS_PER_TICK = 100;

    // The cluster runs in this JVM, so the operator reports through statics.
    static String workload;
    static long keys, span, load;
    static volatile long ops, setupNanos, restoreNanos, nextMaterializationId;
    static volatile boolean loaded, restoring;

    // A closed cluster now and then leaves a thread behind, which would keep the JVM alive for good.
    public static void main(String[] args) {
        try {
            run(args);
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    static void run(String[] args) throws Exception {
        Path dir = Path.of(args[0]);
        workload = args[1];
        String backend = args[2];
        int seconds = Integer.parseInt(args[3]);
        keys = Long.parseLong(args[4]);
        span = Long.parseLong(args[5]);
        load = Long.parseLong(args[6]);
        Configuration conf = configure(dir, backend);
        MiniClusterConfiguration setup = new MiniClusterConfiguration.Builder()
                .setConfiguration(conf).setCommonBindAddress("127.0.0.1").withRandomPorts().build();
        try (MiniCluster cluster = new MiniCluster(setup)) {
            cluster.start();
            JobID job = cluster.submitJob(job(conf)).get().getJobID();
            awaitLoaded(cluster, job);
            System.out.println(workload.equals("stall")
                    ? stall(cluster, job, dir, seconds)
                    : measure(cluster, job, conf, backend, seconds));
        }
    }

    static Configuration configure(Path dir, String backend) throws Exception {
        Map<String, String> c = new HashMap<>();
        for (String host : List.of("rest.address", "rest.bind-address", "jobmanager.rpc.address",
                "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host")) {
            c.put(host, "127.0.0.1");
        }
        c.put("io.tmp.dirs", Files.createDirectories(dir.resolve("local")).toString());
        c.put("taskmanager.memory.managed.size", "256m");
        c.put("restart-strategy.type", "none");
        c.put("execution.checkpointing.dir", dir.resolve("checkpoints").toUri().toString());
        c.put("execution.checkpointing.interval", "1s");
        c.put("execution.checkpointing.incremental", "true");
        c.put("execution.checkpointing.externalized-checkpoint-retention", "RETAIN_ON_CANCELLATION");
        c.put("web.checkpoints.history", "10000");
        c.put("state.backend.type", backend.equals("heap") ? "hashmap" : "rocksdb");
        c.put("state.backend.rocksdb.use-bloom-filter", "true");
        if (backend.equals("changelog")) {
            c.put("state.changelog.enabled", "true");
            c.put("state.changelog.storage", "filesystem");
            c.put("state.changelog.dstl.dfs.base-path", dir.resolve("changelog").toUri().toString());
            c.put("state.changelog.periodic-materialize.interval", workload.equals("stall") ? "1s" : "10s");
        }
        return Configuration.fromMap(c);
    }

    /** The source is chained to the operator and only paces it: no shuffle or record cost is timed. */
    static JobGraph job(Configuration conf) {
        StreamExecutionEnvironment env = new StreamExecutionEnvironment(conf);
        env.setParallelism(1).setMaxParallelism(128);
        var ticks = env.fromSource(new NumberSequenceSource(0, Long.MAX_VALUE - 1),
                WatermarkStrategy.noWatermarks(), "ticks").uid("ticks");
        var work = Jobs.NAMES.contains(workload)
                ? DataStreamUtils.reinterpretAsKeyedStream(ticks, tick -> "", Types.STRING)
                        .transform("work", Types.LONG, new Jobs())
                : DataStreamUtils.reinterpretAsKeyedStream(ticks, tick -> 0L, Types.LONG)
                        .transform("work", Types.LONG, new Work());
        work.uid("work").sinkTo(new DiscardingSink<>());
        return env.getStreamGraph().getJobGraph();
    }

    static void awaitLoaded(MiniCluster cluster, JobID job) throws Exception {
        while (!loaded) {
            if (cluster.getJobStatus(job).get().isTerminalState()) {
                throw new IllegalStateException(
                        cluster.getArchivedExecutionGraph(job).get().getFailureInfo().getExceptionAsString());
            }
            TimeUnit.MILLISECONDS.sleep(50);
        }
    }

    static String measure(MiniCluster cluster, JobID job, Configuration conf, String backend, int seconds)
            throws Exception {
        TimeUnit.SECONDS.sleep(5); // warm-up, so that the JIT has run
        long since = System.currentTimeMillis(), opsBefore = ops, start = System.nanoTime();
        TimeUnit.SECONDS.sleep(seconds);
        double rate = (ops - opsBefore) * 1e9 / (System.nanoTime() - start);
        cluster.cancelJob(job).get();
        cluster.requestJobResult(job).get();

        CheckpointStatsHistory history =
                cluster.getArchivedExecutionGraph(job).get().getCheckpointStatsSnapshot().getHistory();
        List<AbstractCheckpointStats> timed = history.getCheckpoints().stream()
                .filter(s -> s.getStatus().isCompleted() && s.getTriggerTimestamp() >= since).toList();
        long[] millis = timed.stream().mapToLong(AbstractCheckpointStats::getEndToEndDuration).sorted().toArray();

        loaded = false;
        restoring = true;
        JobGraph again = job(conf);
        again.setSavepointRestoreSettings(
                SavepointRestoreSettings.forPath(history.getLatestCompletedCheckpoint().getExternalPath()));
        awaitLoaded(cluster, cluster.submitJob(again).get().getJobID());

        return String.format(Locale.ROOT,
                "{\"workload\":\"%s\",\"backend\":\"flink-%s\",\"ops_per_s\":%.0f,\"checkpoints\":%d,"
                        + "\"checkpoint_p50_ms\":%d,\"checkpoint_max_ms\":%d,\"restore_ms\":%d}",
                workload, backend, rate, millis.length, millis[millis.length / 2], millis[millis.length - 1],
                restoreNanos / 1_000_000);
    }

    /** Counts the materializations started before and after one native savepoint. */
    static String stall(MiniCluster cluster, JobID job, Path dir, int seconds) throws Exception {
        long first = nextMaterializationId;
        TimeUnit.SECONDS.sleep(seconds);
        long before = nextMaterializationId - first;
        long sizeBefore = latestCheckpointSize(cluster, job);
        cluster.triggerSavepoint(job, dir.resolve("savepoints").toUri().toString(), false,
                SavepointFormatType.NATIVE).get();
        TimeUnit.MILLISECONDS.sleep(100);
        long atSavepoint = nextMaterializationId;
        TimeUnit.SECONDS.sleep(seconds);
        return String.format(Locale.ROOT,
                "{\"materializations_before\":%d,\"materializations_after\":%d,"
                        + "\"checkpoint_bytes_before\":%d,\"checkpoint_bytes_after\":%d}",
                before, nextMaterializationId - atSavepoint, sizeBefore, latestCheckpointSize(cluster, job));
    }

    static long latestCheckpointSize(MiniCluster cluster, JobID job) throws Exception {
        return cluster.getArchivedExecutionGraph(job).get().getCheckpointStatsSnapshot().getHistory()
                .getLatestCompletedCheckpoint().getStateSize();
    }

    static final class Work extends AbstractStreamOperator<Long>
            implements OneInputStreamOperator<Long, Long>, Triggerable<Long, VoidNamespace> {
        transient ValueState<Long> count;
        transient ValueState<byte[]> blob;
        transient ListState<Long> list;
        transient MapState<Long, Long> map;
        transient InternalTimerService<VoidNamespace> timers;
        long rng, step, sink;

        @Override
        protected void setup(StreamTask<?, ?> task, StreamConfig config, Output<StreamRecord<Long>> out) {
            super.setup(task, config, out);
            setupNanos = System.nanoTime();
        }

        @Override
        public void open() throws Exception {
            restoreNanos = System.nanoTime() - setupNanos;
            count = getPartitionedState(new ValueStateDescriptor<>("count", Long.class));
            blob = getPartitionedState(new ValueStateDescriptor<>("blob", byte[].class));
            list = getPartitionedState(new ListStateDescriptor<>("list", Long.class));
            map = getPartitionedState(new MapStateDescriptor<>("map", Long.class, Long.class));
            timers = getInternalTimerService("timers", VoidNamespaceSerializer.INSTANCE, this);
            loaded = restoring;
        }

        @Override
        public void processElement(StreamRecord<Long> tick) throws Exception {
            if (restoring) {
                return;
            }
            for (int i = 0; i < OPS_PER_TICK; i++, step++) {
                if (step < keys) {
                    load(step);
                } else {
                    operate();
                }
            }
            loaded = step >= keys;
            ops = step;
            if (workload.equals("timers")) {
                getTimeServiceManager().get().advanceWatermark(new Watermark(step - keys));
            } else if (workload.equals("stall")) {
                Field id = getKeyedStateBackend().getClass().getDeclaredField("materializedId");
                id.setAccessible(true);
                nextMaterializationId = id.getLong(getKeyedStateBackend());
            }
        }

        void load(long key) throws Exception {
            setCurrentKey(key);
            switch (workload) {
                case "large-uniform", "large-skewed" -> blob.update(randomBytes());
                case "map-put", "map-scan" -> {
                    for (long field = 0; field < 10; field++) {
                        map.put(field, next());
                    }
                }
                case "list-append" -> list.add(next());
                case "timers" -> timers.registerEventTimeTimer(VoidNamespace.INSTANCE, step);
                default -> count.update(0L);
            }
        }

        void operate() throws Exception {
            long r = next();
            setCurrentKey(workload.equals("large-skewed")
                    ? (long) Math.pow(keys, (r >>> 11) * 0x1p-53) * 2654435761L % keys
                    : (r >>> 1) % keys);
            switch (workload) {
                case "count", "stall" -> count.update(count.value() + 1);
                case "value-get" -> sink += count.value();
                case "value-put" -> count.update(r);
                case "list-append" -> list.add(r);
                case "map-put" -> map.put((next() >>> 1) % 10, r);
                case "map-scan" -> {
                    for (Map.Entry<Long, Long> e : map.entries()) {
                        sink += e.getKey() + e.getValue();
                    }
                }
                case "timers" -> timers.registerEventTimeTimer(VoidNamespace.INSTANCE, step);
                case "large-uniform", "large-skewed" -> {
                    sink += blob.value()[0];
                    blob.update(randomBytes());
                }
                default -> throw new IllegalArgumentException("unknown workload " + workload);
            }
        }

        byte[] randomBytes() {
            java.nio.ByteBuffer b = java.nio.ByteBuffer.allocate(96);
            while (b.hasRemaining()) {
                b.putLong(next());
            }
            return b.array();
        }

        /** SplitMix64 from seed 0. */
        long next() {
            long z = rng += 0x9E3779B97F4A7C15L;
            z = (z ^ (z >>> 30)) * 0xBF58476D1CE4E5B9L;
            z = (z ^ (z >>> 27)) * 0x94D049BB133111EBL;
            return z ^ (z >>> 31);
        }

        @Override
        public void onEventTime(InternalTimer<Long, VoidNamespace> timer) {
            sink += timer.getKey();
        }

        @Override
        public void onProcessingTime(InternalTimer<Long, VoidNamespace> timer) {}
    }
}
