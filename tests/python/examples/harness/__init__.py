"""What the examples share. xtask sets the variables that `nodes` reads, and these:

$INSTALL_DIR is where downloads are kept, $JVM_OPTIONS are for each JVM, and $KAFKA_CLASSPATH has
Apache Kafka's jars.
"""
