<?xml version="1.0" encoding="UTF-8"?>
<!-- MongoDB's sink connector. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>millrace</groupId>
  <artifactId>mongodb-sink</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.mongodb.kafka</groupId>
      <artifactId>mongo-kafka-connect</artifactId>
      <version>2.0.1</version>
    </dependency>
    <!-- The connector asks for a range. -->
    <dependency>
      <groupId>org.mongodb</groupId>
      <artifactId>mongodb-driver-sync</artifactId>
      <version>4.7.2</version>
    </dependency>
  </dependencies>
</project>
